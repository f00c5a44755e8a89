package danger

import "strings"

const (
	maxHinted = 2000 // bytes of command that anyone would paste
	// inGeneral stands between the two ways that a hint gives.
	inGeneral    = "; or in general: "
	smartFlag    = "--dangerous smart"
	categoryFlag = "--allow-category "
)

// hint gives the flag that allows the command text, and then the narrowest one that also
// allows commands like it: smart mode if that lets the finding through, else its category.
func (sc Scanner) hint(s *scan, f finding, text string) string {
	exact, general := categoryFlag+f.category, categoryFlag+f.category
	if s.watched && f.inScript && f.file == "" {
		text = f.target // the script around it is a program's, and differs each time
	}
	if !sc.HintCategory && sc.Redacted == "" && len(text) <= maxHinted && !strings.Contains(text, "\x00") {
		exact = "--allow-command " + Quote(text)
	}
	if sc.Mode != Smart && s.harmless(f) {
		general = smartFlag
	}
	if general == exact {
		return "allow it with: " + exact
	}
	return "allow it with: " + exact + inGeneral + general
}

// SplitHint takes the general way off the end of a hint. It returns any other hint whole,
// with an empty general.
func SplitHint(hint string) (exact, general string) {
	i := strings.LastIndex(hint, inGeneral)
	if i < 0 {
		return hint, ""
	}
	general = hint[i+len(inGeneral):]
	// The same words within a quoted command are followed by its closing quote.
	category, named := strings.CutPrefix(general, categoryFlag)
	if general != smartFlag && (!named || Quote(category) != category) {
		return hint, ""
	}
	return hint[:i], general
}
