package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/internal/lib/units"
)

func teamCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "team", Short: "Manage teams, and see their quotas, usage and audit logs",
		Example: "  brig team create research --sandboxes 50 --memory 64G\n  brig key create --team research",
	}
	cmd.AddCommand(teamCreateCommand(), teamQuotaCommand(), teamAuditCommand(),
		&cobra.Command{
			Use: "ls", Short: "List teams and their quotas", Args: cobra.NoArgs,
			Example: "  brig team ls",
			RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
				teams, err := client.Collect(c.Teams(cmd.Context()))
				if err != nil {
					return err
				}
				return Print(cmd, teams, func(w io.Writer) { printTeams(w, teams...) })
			}),
		},
		&cobra.Command{
			Use: "usage [TEAM]", Short: "Show what a team holds, and has used since it was made", Args: cobra.MaximumNArgs(1),
			Example: "  brig team usage research",
			RunE:    withClient(printUsage),
		},
	)
	return cmd
}

// quotaFlags defines the flags of a quota. apply sets those that were given.
func quotaFlags(cmd *cobra.Command) (apply func(*v1.Quota)) {
	var memory, storage units.Size
	flags := cmd.Flags()
	sandboxes := flags.Int64("sandboxes", 0, "the most running and frozen sandboxes; 0 is no bound")
	cpus := flags.Int64("cpus", 0, "their CPUs together")
	flags.Var(&memory, "memory", "their memory together, such as 64G")
	flags.Var(&storage, "storage", "sandboxes' disks, snapshots, volumes, templates and uploads together, such as 1T")
	rate := flags.Int64("rate-limit", 0, "requests a second; 0 is the server's limit")
	return func(q *v1.Quota) {
		set := func(flag string, field *int64, value int64) {
			if flags.Changed(flag) {
				*field = value
			}
		}
		set("sandboxes", &q.Sandboxes, *sandboxes)
		set("cpus", &q.CPUs, *cpus)
		set("memory", &q.MemoryMiB, int64(memory.MiB()))
		set("storage", &q.StorageMiB, int64(storage.MiB()))
		set("rate-limit", &q.RequestsPerSecond, *rate)
	}
}

func teamCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Create a team", Args: cobra.ExactArgs(1),
		Example: "  brig team create research --sandboxes 50 --memory 64G",
	}
	apply := quotaFlags(cmd)
	cmd.RunE = withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		request := v1.CreateTeamRequest{Name: args[0]}
		apply(&request.Quota)
		team, err := c.CreateTeam(cmd.Context(), request)
		if err != nil {
			return err
		}
		return Print(cmd, team, func(w io.Writer) { printTeams(w, *team) })
	})
	return cmd
}

func teamQuotaCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "quota TEAM", Short: "Change the named parts of a team's quota", Args: cobra.ExactArgs(1),
		Example: "  brig team quota research --storage 1T --cpus 0",
	}
	apply := quotaFlags(cmd)
	cmd.RunE = withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		team, err := c.Team(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		apply(&team.Quota)
		if team, err = c.SetQuota(cmd.Context(), team.Name, team.Quota); err != nil {
			return err
		}
		return Print(cmd, team, func(w io.Writer) { printTeams(w, *team) })
	})
	return cmd
}

func printTeams(w io.Writer, teams ...v1.Team) {
	bound := func(value int64, shown any) any {
		if value == 0 {
			return ""
		}
		return shown
	}
	Row(w, "TEAM", "SANDBOXES", "CPUS", "MEMORY", "STORAGE", "RATE")
	for _, team := range teams {
		q := team.Quota
		Row(w, team.Name, bound(q.Sandboxes, q.Sandboxes), bound(q.CPUs, q.CPUs), bound(q.MemoryMiB, units.Size(q.MemoryMiB<<20)),
			bound(q.StorageMiB, units.Size(q.StorageMiB<<20)), bound(q.RequestsPerSecond, q.RequestsPerSecond))
	}
}

// teamNamed returns the team in args, or else the client's own.
func teamNamed(cmd *cobra.Command, c *client.Client, args []string) (string, error) {
	if len(args) > 0 {
		return args[0], nil
	}
	identity, err := c.Identity(cmd.Context())
	if err != nil {
		return "", err
	}
	return identity.Team, nil
}

func printUsage(cmd *cobra.Command, c *client.Client, args []string) error {
	team, err := teamNamed(cmd, c, args)
	if err != nil {
		return err
	}
	usage, err := c.Usage(cmd.Context(), team)
	if err != nil {
		return err
	}
	hours := func(seconds float64) string { return fmt.Sprintf("%.2f", seconds/3600) }
	return Print(cmd, usage, func(w io.Writer) {
		Row(w, "Sandboxes now", usage.Sandboxes)
		Row(w, "CPUs now", usage.CPUs)
		Row(w, "Memory now", units.Size(usage.MemoryMiB<<20))
		Row(w, "Storage now", units.Size(usage.StorageMiB<<20))
		Row(w, "Sandboxes created", usage.SandboxesCreated)
		Row(w, "Hours running", hours(usage.RunningSeconds))
		Row(w, "CPU hours", hours(usage.CPUSeconds))
		Row(w, "Memory GiB hours", hours(usage.MemoryGiBSeconds))
	})
}

func teamAuditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "audit [TEAM]", Short: "Show what a team's keys have changed, newest first", Args: cobra.MaximumNArgs(1),
		Example: "  brig team audit --last 20",
	}
	last := cmd.Flags().Int("last", 100, "how many entries to show; 0 is all")
	cmd.RunE = withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		team, err := teamNamed(cmd, c, args)
		if err != nil {
			return err
		}
		entries := []v1.AuditEntry{}
		for entry, err := range c.Audit(cmd.Context(), team) {
			if err != nil {
				return err
			}
			entries = append(entries, entry)
			if len(entries) == *last {
				break
			}
		}
		return Print(cmd, entries, func(w io.Writer) {
			Row(w, "TIME", "KEY", "REQUEST", "MADE", "STATUS", "FROM")
			for _, e := range entries {
				Row(w, formatTime(e.At), e.KeyID, e.Method+" "+e.Path, e.Subject, e.Status, e.Address)
			}
		})
	})
	return cmd
}
