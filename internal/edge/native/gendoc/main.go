// Gendoc writes the native API's OpenAPI document to the file that it is given.
package main

import (
	"log"
	"os"

	"github.com/brig-sandbox/brig/internal/edge/native"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: gendoc FILE")
	}
	document, err := native.Document()
	if err == nil {
		err = os.WriteFile(os.Args[1], document, 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}
