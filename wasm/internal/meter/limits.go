package meter

// MaxSize is the size of the largest module that any policy can allow, in bytes.
const MaxSize = 256 << 20

// The counts are those of the WebAssembly JavaScript API where it has one that
// wazero can afford, so that what toolchains build for browsers fits.
const (
	maxTypes     = 100_000
	maxImports   = 10_000
	maxExports   = 100_000
	maxFunctions = 1_000_000
	maxGlobals   = 100_000
	maxSegments  = 100_000
	maxTables    = 100
	maxValues    = 1000 // parameters, or results
	maxLocals    = 50_000
	maxBodySize  = 7_654_321
	maxTargets   = 65_520 // of one br_table
	maxName      = 1024   // of a function in a stack trace

	// maxElements bounds all tables together, which the memory limit does not
	// cover, and apart from them all element segments together.
	maxElements = 1 << 20
	// maxTypeValues and maxAllLocals bound what a few bytes can declare many times.
	maxTypeValues = 1 << 20
	maxAllLocals  = 1 << 24
	// maxBlocks bounds the depth of the compiler's recursion, in one function.
	maxBlocks = 1 << 17

	// A compiler's work grows with products, such as variables times blocks, that
	// a small module can make huge. See [survey.work].
	maxFunctionWork = 1 << 25
	maxModuleWork   = 1 << 29
	// workPerByte takes the place of maxModuleWork beyond 64 MiB of code. Large C++ programs need about 5.
	workPerByte = 8
)
