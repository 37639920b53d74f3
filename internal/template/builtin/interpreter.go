package builtin

import (
	"embed"
	"path"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Where the code interpreter lives in a sandbox.
const (
	InterpreterDir    = "/usr/lib/brig/interpreter"
	InterpreterSocket = "/run/brig/interpreter/socket"
	// InterpreterCommand runs the interpreter's service. It needs root.
	InterpreterCommand = "/usr/bin/python3 -B " + InterpreterDir + "/service.py " + InterpreterSocket
)

//go:embed interpreter/*.py interpreter/*.cjs
var interpreterSource embed.FS

// Interpreter is the template whose sandboxes are born with a Python kernel running.
var Interpreter = Recipe{
	Name:        "code-interpreter-v1",
	EarlierKeys: []string{"cdd5aace96648d07"},
	Packages: []string{
		"libopenblas0-pthread", "node-typescript", "python3-ipykernel", "python3-jupyter-client", "python3-matplotlib",
		"python3-numpy", "python3-openpyxl", "python3-pandas", "python3-pil", "python3-requests", "python3-scipy", "r-cran-irkernel",
	},
	Files: interpreterFiles(),
	Config: sandbox.ImageConfig{
		User: Base.Config.User, Workdir: Base.Config.Workdir, Env: Base.Config.Env,
		StartCommand: `exec sudo --preserve-env --set-home env "PATH=$PATH" ` + InterpreterCommand,
		ReadyCommand: "test -S " + InterpreterSocket,
	},
	Resources: sandbox.Resources{MemoryMiB: 1024},
}

func interpreterFiles() []File {
	var files []File
	// Reading what is embedded can't fail.
	entries, _ := interpreterSource.ReadDir("interpreter")
	for _, entry := range entries {
		content, _ := interpreterSource.ReadFile(path.Join("interpreter", entry.Name()))
		files = append(files, File{path.Join(InterpreterDir, entry.Name()), 0o644, string(content)})
	}
	return files
}
