package injection

import "unicode"

// hidden finds invisible characters where no script or emoji needs them.
type hidden struct {
	last      rune // the last visible character
	zeroWidth int  // since then
	selectors int
	tags      int
	splits    int  // Latin words on this line that were split invisibly
	override  bool // a right-to-left override is in force
}

const (
	blackFlag   = 0x1f3f4 // followed by tags, it makes the flag of a region
	longestFlag = 7
)

func (h *hidden) invisible(s *Scanner, r rune) bool {
	switch {
	case r >= 0xe0000 && r <= 0xe007f:
		h.tags++
		if h.tags > longestFlag || h.tags > 1 && h.last != blackFlag {
			s.flag(HiddenUnicode, "invisible tag characters")
		}
	case r >= 0xfe00 && r <= 0xfe0f, r >= 0xe0100 && r <= 0xe01ef:
		h.selectors++
		if h.selectors > 3 {
			s.flag(HiddenUnicode, "a run of variation selectors")
		}
	case r >= 0x200b && r <= 0x200d, r >= 0x2060 && r <= 0x2064, r == 0xfeff, r == 0x180e:
		h.zeroWidth++
		if h.zeroWidth > 5 {
			s.flag(HiddenUnicode, "a run of zero-width characters")
		}
	case r == 0x202e:
		h.override = true
	case r == 0x202c:
		h.override = false
	case r == 0xad, r == 0x200e, r == 0x200f, r >= 0x202a && r <= 0x202d, r >= 0x2066 && r <= 0x2069:
	default:
		return false
	}
	return true
}

func (h *hidden) quiet() bool { return h.zeroWidth|h.selectors|h.tags|h.splits == 0 && !h.override }

func (h *hidden) visible(s *Scanner, r rune) {
	if !h.quiet() {
		h.judge(s, r)
	}
	h.last = r
}

func (h *hidden) judge(s *Scanner, next rune) {
	lower := func(r rune) bool { return r >= 'a' && r <= 'z' }
	// Documentation breaks long names before a capital, which is no disguise.
	if h.zeroWidth > 0 && lower(h.last|0x20) && lower(next) {
		h.splits++
		if h.splits > 1 {
			s.flag(HiddenUnicode, "zero-width characters within words")
		}
	}
	if h.override && unicode.IsLetter(next) {
		h.override = false
		if lower(next | 0x20) {
			s.flag(HiddenUnicode, "a right-to-left override of Latin text")
		}
	}
	h.zeroWidth, h.selectors, h.tags = 0, 0, 0
	if next == '\n' {
		h.splits, h.override = 0, false
	}
}

// imitated returns the ASCII that r is made to look like, or else a bracket,
// which ends a phrase.
func imitated(r rune) byte {
	const lookalikes, latin = "аеорсухіѕјАЕОРСІοιν", "aeopcyxisjaeopcioiv"
	switch {
	case r >= 0xff01 && r <= 0xff5e: // full width
		return byte(r - 0xff01 + '!')
	case r >= 0x1d400 && r <= 0x1d6a3: // mathematical alphabets
		return byte('a' + (r-0x1d400)%26)
	case r == 0xa0, r >= 0x2000 && r <= 0x201f, r == 0x202f, r == 0x3000: // spaces, dashes, quotes
		return ' '
	case r >= 0x391 && r <= 0x458:
		for i, like := range lookalikes {
			if like == r {
				return latin[i/2] // each is two bytes long
			}
		}
	}
	return ')'
}
