//go:build !buffered

package main

import "fmt"

// render copies the whole page for each row.
func render(rows int) []byte {
	page := ""
	for row := 0; row < rows; row++ {
		page += fmt.Sprintf("%d\t%d\n", row, row*row)
	}
	return []byte(page)
}
