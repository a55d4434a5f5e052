// Writes from a goroutine.
package main

var tally int64

//go:noinline
func record(value int64) {
	tally = value
}

func main() {
	done := make(chan bool)
	go func() {
		record(4)
		record(9)
		done <- true
	}()
	<-done
}
