// Brig is the server and the command line of the brig sandbox platform.
package main

import (
	"os"

	"github.com/brig-sandbox/brig/internal/cli"
)

func main() {
	os.Exit(cli.Main(hostCommands()...))
}
