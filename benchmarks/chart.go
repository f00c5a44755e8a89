package main

import (
	"fmt"
	"html"
	"math"
	"os"
	"slices"
	"strings"
)

// writeChart draws a result's medians as an SVG bar chart. The scale is
// logarithmic, since contenders differ a hundredfold.
func (r result) writeChart(path string) error {
	const width, left, right, top, pitch = 720, 220, 130, 40, 30
	rows := slices.DeleteFunc(slices.Clone(r.Rows), func(row row) bool { return row.Summary == nil || row.Summary.Median <= 0 })
	if len(rows) == 0 {
		return fmt.Errorf("%s has nothing to draw", r.Name)
	}
	slices.SortFunc(rows, func(a, b row) int { return int(math.Copysign(1, a.Summary.Median-b.Summary.Median)) })
	low, high := math.Floor(math.Log10(rows[0].Summary.Median)), math.Log10(rows[len(rows)-1].Summary.Median)
	x := func(exponent float64) float64 { return left + (width-left-right)*(exponent-low)/max(high-low, 1) }
	bottom := top + pitch*len(rows)

	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13">`+"\n", width, bottom+28)
	fmt.Fprintf(&svg, `<rect width="100%%" height="100%%" fill="white"/><text x="12" y="22" font-weight="bold">%s (median, %s, log scale)</text>`+"\n",
		html.EscapeString(r.Name), html.EscapeString(r.Unit))
	for exponent := low; exponent <= high; exponent++ {
		fmt.Fprintf(&svg, `<path d="M%.0f %dV%d" stroke="#ccc"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle" fill="#555">%[5]g</text>`+"\n",
			x(exponent), top, bottom, bottom+16, math.Pow(10, exponent))
	}
	for i, row := range rows {
		y, end, colour := top+pitch*i, x(math.Log10(row.Summary.Median)), "#9aa5b1"
		if row.Name == isolate.name {
			colour = "#1f6feb"
		}
		label := fmt.Sprintf("%.1f", row.Summary.Median)
		if row.Ratio != nil {
			label += fmt.Sprintf(" (×%.2f)", row.Ratio.Value)
		}
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.0f" height="20" fill="%s"/><text x="%.0f" y="%[2]d">%[9]s</text>`+"\n",
			left-8, y+19, html.EscapeString(row.Name), left, y+5, end-left, colour, end+6, label)
	}
	return os.WriteFile(path, []byte(svg.String()+"</svg>\n"), 0o644)
}
