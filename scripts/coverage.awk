# Prints a table of coverage by package from the profiles unit.txt and e2e.txt, either
# of which may be left out. The variable module is the prefix to cut from each path.
# A line of a profile is: FILE:BLOCK STATEMENTS COUNT.

function add(column, package, block, statements) {
	if ((column, block) in seen) return
	seen[column, block] = 1
	sum[column, package] += statements
	sum[column, "total"] += statements
}

function share(column, package) {
	if (!((column, package) in measured)) return "-"
	return sprintf("%.1f%%", 100 * sum[column, package] / sum["all", package])
}

function row(package) {
	return sprintf(format, package, sum["all", package], share("unit", package), share("e2e", package), share("either", package))
}

FNR == 1 {
	lane = FILENAME ~ /unit\.txt$/ ? "unit" : "e2e"
	measured[lane, "total"] = measured["either", "total"] = 1
	next
}

{ package = substr($1, length(module) + 1) }

# These are not part of the product.
package ~ /^(benchmarks|e2e|examples)\/|\/zz_coverage\.go:/ || $2 == 0 { next }

{
	sub(/\/[^\/]*$/, "", package)
	packages[package] = measured[lane, package] = measured["either", package] = 1
	add("all", package, $1, $2)
	if ($3 > 0) {
		add(lane, package, $1, $2)
		add("either", package, $1, $2)
	}
}

END {
	format = "%-36s %10s %7s %7s %7s"
	print sprintf(format, "package", "statements", "unit", "e2e", "either")
	fflush()
	for (package in packages) print row(package) | "sort"
	close("sort")
	print row("total")
}
