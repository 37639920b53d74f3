package runtimes

import (
	"errors"
	"os"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/network"
)

// checkLink makes a sandbox's link for the named runtime, and removes it again.
func checkLink(name string) driver.Check {
	check := driver.Check{Name: "network", Required: true, OK: true, Detail: "links can be made"}
	if err := tryLink(name); err != nil {
		check.OK, check.Detail = false, err.Error()
		check.Fix = "Run as root, on a kernel with the modules nf_tables, nft_tproxy, nft_reject_inet, veth and tun."
	}
	return check
}

func tryLink(name string) error {
	dir, err := os.MkdirTemp("", "brig-doctor-")
	if err != nil {
		return err
	}
	defer hostfs.RemoveAll(dir)
	links, err := network.NewManager(dir)
	if err != nil {
		return err
	}
	const id = "trial"
	link, err := links.Create(id)
	if err != nil {
		return err
	}
	if name == GVisor {
		_, err = link.AttachVeth()
	} else {
		_, err = link.AttachTap(0, 0)
	}
	return errors.Join(err, link.Close(), links.Remove(id))
}
