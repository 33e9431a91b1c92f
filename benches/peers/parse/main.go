// parse FOLDER SEED PROFILE parses and prints some Go files of the folder's packages, and writes a heap profile.
package main

import (
	"go/format"
	"log"
	"math/rand"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"strconv"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	runtime.MemProfileRate = 1024
	files := must(filepath.Glob(filepath.Join(os.Args[1], "*", "*.go")))
	random := rand.New(rand.NewSource(int64(must(strconv.Atoi(os.Args[2])))))
	for i := 0; i < 10; i++ {
		must(format.Source(must(os.ReadFile(files[random.Intn(len(files))]))))
	}
	runtime.GC()
	must(0, pprof.WriteHeapProfile(must(os.Create(os.Args[3]))))
}
