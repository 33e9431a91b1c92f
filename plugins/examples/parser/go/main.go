// A parser plugin for runner: lines such as `sort/1024: 1200 ns`.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
)

type request struct {
	Files []struct {
		Name string `json:"name"`
		Text string `json:"text"`
	} `json:"files"`
}

type response struct {
	Version int               `json:"version"`
	Metrics map[string]metric `json:"metrics"`
	Results []result          `json:"results"`
}

type metric struct {
	Unit   string `json:"unit"`
	Better string `json:"better,omitempty"`
}

type result struct {
	Name    string             `json:"name"`
	Process int                `json:"process"`
	Metrics map[string]float64 `json:"metrics"`
}

func parse(r request) (response, error) {
	// The runner stores times as seconds, whatever unit they are given in.
	parsed := response{Version: 1, Metrics: map[string]metric{"sec/op": {Unit: "ns", Better: "lower"}}}
	// Each file is the output of another process, and so a sample of its own.
	for process, file := range r.Files {
		for _, line := range strings.Split(file.Text, "\n") {
			at := strings.LastIndex(line, ": ")
			if at < 0 || !strings.HasSuffix(line[at+2:], " ns") {
				continue
			}
			line = strings.TrimSuffix(line, " ns")
			time, err := strconv.ParseFloat(line[at+2:], 64)
			if err != nil {
				return parsed, fmt.Errorf("%s: `%s` is not a number", file.Name, line[at+2:])
			}
			parsed.Results = append(parsed.Results, result{line[:at], process, map[string]float64{"sec/op": time}})
		}
	}
	return parsed, nil
}

func run() error {
	var r request
	if err := json.NewDecoder(os.Stdin).Decode(&r); err != nil {
		return err
	}
	parsed, err := parse(r)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(parsed)
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
