// A report plugin for runner: the comparisons that changed by at least `threshold` percent.
package main

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"math"
	"os"
)

//go:embed template.j2
var template string

// request has only the fields that the report needs.
type request struct {
	Options struct {
		Threshold float64 `json:"threshold"`
	} `json:"options"`
	Analysis struct {
		Comparisons []comparison `json:"comparisons"`
	} `json:"analysis"`
}

type comparison struct {
	Case        string   `json:"case"`
	Variant     string   `json:"variant"`
	Metric      string   `json:"metric"`
	Change      *float64 `json:"change"` // A rise from zero has none.
	Significant bool     `json:"significant"`
}

// data holds the variables of template.j2.
type data struct {
	Rows     []comparison `json:"rows"`
	Compared int          `json:"compared"`
}

func report(r request) data {
	rows := []comparison{}
	for _, c := range r.Analysis.Comparisons {
		isLarge := c.Change == nil || math.Abs(*c.Change)*100 >= r.Options.Threshold
		if c.Significant && isLarge {
			rows = append(rows, c)
		}
	}
	return data{Rows: rows, Compared: len(r.Analysis.Comparisons)}
}

func main() {
	var r request
	err := json.NewDecoder(os.Stdin).Decode(&r)
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(map[string]any{"version": 1, "data": report(r), "template": template})
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
