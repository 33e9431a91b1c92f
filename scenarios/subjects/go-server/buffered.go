//go:build buffered

package main

import "strconv"

// render appends to one buffer.
func render(rows int) []byte {
	page := make([]byte, 0, 12*rows)
	for row := int64(0); row < int64(rows); row++ {
		page = append(strconv.AppendInt(page, row, 10), '\t')
		page = append(strconv.AppendInt(page, row*row, 10), '\n')
	}
	return page
}
