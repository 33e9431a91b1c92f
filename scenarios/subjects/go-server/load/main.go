// A client that gets one page many times over one connection.
package main

import (
	"flag"
	"io"
	"log"
	"net/http"
)

func main() {
	requests := flag.Int("requests", 1000, "how many requests to make")
	flag.Parse()
	for i := 0; i < *requests; i++ {
		response, err := http.Get(flag.Arg(0))
		if err != nil {
			log.Fatal(err)
		}
		if _, err := io.Copy(io.Discard, response.Body); err != nil || response.StatusCode != http.StatusOK {
			log.Fatal(response.Status, " ", err)
		}
		response.Body.Close()
	}
}
