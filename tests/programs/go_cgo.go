// The syscalls that C code makes for a goroutine belong to its call.
package main

// #include <unistd.h>
import "C"
import (
	"sync"
	"time"
)

//go:noinline
func target() {
	C.getppid()
	time.Sleep(time.Millisecond)
	C.getppid()
}

func main() {
	var group sync.WaitGroup
	for g := 0; g < 4; g++ {
		group.Add(1)
		go func() {
			defer group.Done()
			for n := 0; n < 5; n++ {
				target()
				C.getuid()
			}
		}()
	}
	group.Wait()
}
