// Stops in a goroutine, under an inlined function and a method.
package main

import "runtime"

type Store struct{ count int }

func add(store *Store) {
	runtime.Breakpoint() // @add
	store.count++
}

//go:noinline
func (store *Store) cold() {
	add(store)
}

func main() {
	new(Store).cold()
}
