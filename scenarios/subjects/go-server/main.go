// A server that renders a table of squares. The build tag `buffered` chooses how.
package main

import (
	"flag"
	"log"
	"net/http"
	_ "net/http/pprof"
)

const rows = 200

func main() {
	address := flag.String("listen", "127.0.0.1:8080", "the address to listen on")
	flag.Parse()
	http.HandleFunc("/healthz", func(http.ResponseWriter, *http.Request) {})
	http.HandleFunc("/table", func(w http.ResponseWriter, _ *http.Request) {
		if _, err := w.Write(render(rows)); err != nil {
			log.Print(err)
		}
	})
	log.Print("listening on ", *address)
	log.Fatal(http.ListenAndServe(*address, nil))
}
