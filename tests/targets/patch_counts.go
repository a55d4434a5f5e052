// Writes one variable a hundred times.
package main

var counter int

//go:noinline
func bump() { counter++ }

func main() {
	for i := 0; i < 100; i++ {
		bump()
	}
}
