package control

import (
	"cmp"
	"context"
	"errors"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/volume"
)

// Limits on volumes.
const (
	defaultVolumeMiB = 10 << 10
	maxVolumeMiB     = 16 << 20
	maxTeamVolumes   = 10_000
	maxMounts        = 16
	maxMountPath     = 1024
)

var volumeNamePattern = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)

// reservedPaths belong to the guest's kernel and agent.
var reservedPaths = []string{"/.brig", "/dev", "/proc", "/sys"}

func checkVolumeQuota(quotaMiB int64) error {
	if quotaMiB < 1 || quotaMiB > maxVolumeMiB {
		return invalid("a volume's quota is 1 to %d MiB, not %d", maxVolumeMiB, quotaMiB)
	}
	return nil
}

// CreateVolume makes an empty volume. A zero quota is the default.
func (s *Service) CreateVolume(ctx context.Context, caller sandbox.Caller, name string, quotaMiB int64) (sandbox.Volume, error) {
	return s.createVolume(ctx, caller, name, quotaMiB, s.config.Volumes.Create)
}

// createVolume has makeFiles make the volume's files, and say on which node.
func (s *Service) createVolume(
	ctx context.Context, caller sandbox.Caller, name string, quotaMiB int64, makeFiles func(ctx context.Context, id string) (string, error),
) (sandbox.Volume, error) {
	v := sandbox.Volume{
		ID: sandbox.NewID("vol"), Team: caller.Team, Name: name,
		QuotaMiB: cmp.Or(quotaMiB, defaultVolumeMiB), CreatedAt: time.Now(),
	}
	if err := requireScope(caller, sandbox.ScopeVolumes); err != nil {
		return sandbox.Volume{}, err
	}
	if err := checkVolumeQuota(v.QuotaMiB); err != nil {
		return sandbox.Volume{}, err
	}
	if !volumeNamePattern.MatchString(name) {
		return sandbox.Volume{}, invalid("%.140q is not a valid volume name", name).WithHint("Use 1 to 128 letters, digits, hyphens and underscores.")
	}
	unlock, err := s.reserveStorage(ctx, v.Team, v.QuotaMiB)
	if err != nil {
		return sandbox.Volume{}, err
	}
	defer unlock()
	if v.Node, err = makeFiles(ctx, v.ID); err != nil {
		return sandbox.Volume{}, err
	}
	if err := s.catalog.InsertVolume(ctx, v, maxTeamVolumes); err != nil {
		return sandbox.Volume{}, errors.Join(err, s.config.Volumes.Remove(ctx, v))
	}
	return v, nil
}

// Volume returns the volume with an id or a name.
func (s *Service) Volume(ctx context.Context, caller sandbox.Caller, ref string) (sandbox.Volume, error) {
	if err := requireScope(caller, sandbox.ScopeVolumes); err != nil {
		return sandbox.Volume{}, err
	}
	return s.catalog.Volume(ctx, caller.Team, ref)
}

// Volumes returns one page of the caller's volumes.
func (s *Service) Volumes(ctx context.Context, caller sandbox.Caller, p sandbox.PageRequest) (page sandbox.Page[sandbox.Volume], err error) {
	if err := requireScope(caller, sandbox.ScopeVolumes); err != nil {
		return page, err
	}
	if p.Limit, err = pageSize(p.Limit); err != nil {
		return page, err
	}
	return s.catalog.Volumes(ctx, caller.Team, p)
}

// SetVolumeQuota changes a volume's quota, also for the sandboxes that mount it.
func (s *Service) SetVolumeQuota(ctx context.Context, caller sandbox.Caller, ref string, quotaMiB int64) (sandbox.Volume, error) {
	v, err := s.Volume(ctx, caller, ref)
	if err != nil {
		return sandbox.Volume{}, err
	}
	if err := checkVolumeQuota(quotaMiB); err != nil {
		return sandbox.Volume{}, err
	}
	unlock, err := s.reserveStorage(ctx, v.Team, quotaMiB-v.QuotaMiB)
	if err != nil {
		return sandbox.Volume{}, err
	}
	defer unlock()
	v, err = s.catalog.UpdateVolume(ctx, v, func(v *sandbox.Volume) error {
		v.QuotaMiB = quotaMiB
		return nil
	})
	if err != nil {
		return sandbox.Volume{}, err
	}
	return v, s.config.Volumes.SetQuota(ctx, v)
}

// VolumeUsage returns what counts against the quota of a volume that the caller
// has been given. One that has been deleted since uses nothing.
func (s *Service) VolumeUsage(ctx context.Context, v sandbox.Volume) (int64, error) {
	used, err := s.config.Volumes.Usage(ctx, v)
	if sandbox.CodeOf(err) == sandbox.CodeVolumeNotFound {
		return 0, nil
	}
	return used, err
}

// reserveStorage checks that a team's volumes may grow by moreMiB, and keeps
// them from changing otherwise until unlock is called.
func (s *Service) reserveStorage(ctx context.Context, team string, moreMiB int64) (unlock func(), err error) {
	if _, unlock, err = s.catalog.Lock(ctx, "volumes of "+team); err != nil {
		return nil, err
	}
	if moreMiB <= 0 {
		return unlock, nil
	}
	if err := s.catalog.CheckStorage(ctx, team, moreMiB); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// DeleteVolume deletes a volume and its files, unless a sandbox mounts it.
func (s *Service) DeleteVolume(ctx context.Context, caller sandbox.Caller, ref string) error {
	v, err := s.Volume(ctx, caller, ref)
	if err != nil {
		return err
	}
	if err := s.catalog.DeleteVolume(ctx, v); err != nil {
		return err
	}
	return s.config.Volumes.Remove(ctx, v)
}

// VolumeFiles returns the files of a volume.
func (s *Service) VolumeFiles(ctx context.Context, caller sandbox.Caller, ref string) (volume.Files, error) {
	v, err := s.Volume(ctx, caller, ref)
	if err != nil {
		return nil, err
	}
	return s.config.Volumes.Open(ctx, v)
}

// VolumeFilesByToken is VolumeFiles for whoever holds the volume's token.
func (s *Service) VolumeFilesByToken(ctx context.Context, id, token string) (volume.Files, error) {
	if !equalSecrets(token, s.volumeToken(id)) {
		return nil, sandbox.Errorf(sandbox.CodeUnauthenticated, "the volume's token is missing or not valid")
	}
	v, err := s.catalog.VolumeByID(ctx, id)
	if err != nil {
		return nil, err
	}
	if err := budget.Admit(ctx, v.Team, v.ID); err != nil {
		return nil, err
	}
	return s.config.Volumes.Open(ctx, v)
}

// resolveMounts checks requested mounts, whose Name is a volume's name or id, and completes them.
func (s *Service) resolveMounts(ctx context.Context, team string, requested []sandbox.VolumeMount) ([]sandbox.VolumeMount, error) {
	if len(requested) > maxMounts {
		return nil, invalid("a sandbox can mount %d volumes, not %d", maxMounts, len(requested))
	}
	var mounts []sandbox.VolumeMount
	taken := slices.Clone(reservedPaths)
	for _, mount := range requested {
		if !path.IsAbs(mount.Path) || len(mount.Path) > maxMountPath || strings.ContainsFunc(mount.Path, unicode.IsControl) {
			return nil, invalid("a volume can't be mounted at %.140q", mount.Path).WithHint("Give an absolute path, such as /mnt/data.")
		}
		mount.Path = path.Clean(mount.Path)
		for _, other := range taken {
			if within(mount.Path, other) || within(other, mount.Path) {
				return nil, invalid("a volume can't be mounted at %s, which overlaps %s", mount.Path, other)
			}
		}
		v, err := s.catalog.Volume(ctx, team, mount.Name)
		if err != nil {
			return nil, err
		}
		mount.VolumeID, mount.Name = v.ID, v.Name
		mounts = append(mounts, mount)
		taken = append(taken, mount.Path)
	}
	return mounts, nil
}

// within reports whether the clean, absolute path p is dir or below it.
func within(p, dir string) bool { return dir == "/" || strings.HasPrefix(p+"/", dir+"/") }
