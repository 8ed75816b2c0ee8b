// Results and parameters that Go spreads over its registers. In each function, the answer is 42.
package main

import "syscall"

type Reply struct {
	Code, Flags int32
	Score       float64
	Size        int64
}

//go:noinline
func fetch(_ string, id int) Reply { syscall.Getppid(); return Reply{200, 7, 0.5, int64(id)} }

//go:noinline
func crowded(a, b, c, d, e, f, g, h string, id int) { syscall.Getppid() }

var sink int64
var stage = "first"

func main() {
	sink = fetch("", 42).Size
	stage = "second"
	crowded("", "", "", "", "", "", "", "", 42)
}
