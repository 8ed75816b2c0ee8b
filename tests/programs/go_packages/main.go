// A program, or a plugin: one call of Save, and two of Sync.
package main

import store "example.com/app/store.v2"

//go:noinline
func Exported() {
	file := &store.File{}
	store.Save()
	file.Sync()
	file.Sync()
}

func main() { Exported() }
