package e2e

import (
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// The tests in this file run the manual's examples. CONTRIBUTING.md says how one is written.

// browserRecipe is the one recipe that [TestRecipes] leaves to the lane that has a browser.
const browserRecipe = "Browser tests"

// notRun says how many blocks of each page are marked as not run. Think before you raise one.
var notRun = map[string]int{
	"README.md":       1,
	"docs/ask.md":     1,
	"docs/guide.md":   1,
	"docs/images.md":  1,
	"docs/recipes.md": 2,
}

// referencePages are the pages in docs whose examples [TestReferencePages] runs: every block
// before the first `##` heading, and each later one that is a console or has a mark.
var referencePages = []string{
	"agents", "ask", "audit", "ci", "credentials", "explain", "files", "git-settings", "images", "landlock", "landlock-listener", "masks",
	"network", "policy", "processes", "projects", "run", "scanner", "seccomp", "server", "server-files", "wasi", "wasm",
}

func TestReadme(t *testing.T) {
	t.Parallel()
	newReader(t).follow(readExamples(t, "README.md"))
}

func TestGuide(t *testing.T) {
	t.Parallel()
	newReader(t).follow(readExamples(t, "docs/guide.md"))
}

func TestRecipes(t *testing.T) {
	t.Parallel()
	for title, examples := range readRecipes(t) {
		if title != browserRecipe {
			t.Run(title, func(t *testing.T) {
				t.Parallel()
				newReader(t).follow(examples)
			})
		}
	}
}

func TestReferencePages(t *testing.T) {
	t.Parallel()
	for _, name := range referencePages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			examples := parseExamples(t, "docs/"+name+".md")
			if examples[0].section != "" {
				t.Fatal("there is no example before the first heading")
			}
			examples = slices.DeleteFunc(examples, func(e example) bool {
				return e.section != "" && e.mark == "" && e.language != "console"
			})
			checkNotRun(t, "docs/"+name+".md", examples)
			newReader(t).follow(examples)
		})
	}
}

// An example is a fenced block of a page.
type example struct {
	// section is the heading that it stands under.
	section string
	// mark and argument are from the comment `<!-- MARK: ARGUMENT -->` on the line before it.
	mark, argument string
	language, text string
}

func readPage(t *testing.T, page string) string {
	t.Helper()
	text, err := os.ReadFile("../" + page)
	must(t, err)
	return string(text)
}

// readExamples returns every fenced block of a page, and holds the page to [notRun].
func readExamples(t *testing.T, page string) []example {
	t.Helper()
	examples := parseExamples(t, page)
	checkNotRun(t, page, examples)
	return examples
}

// parseExamples returns every fenced block of a page. There is at least one.
func parseExamples(t *testing.T, page string) (examples []example) {
	t.Helper()
	text, section := readPage(t, page), ""
	part := regexp.MustCompile("(?m)^## (.+)|^(?:<!-- ([a-z ]+)(?:: (.+))? -->\n)?```(\\w*)\n((?s:.*?))^```$")
	for _, match := range part.FindAllStringSubmatch(text, -1) {
		if match[1] != "" {
			section = match[1]
			continue
		}
		examples = append(examples, example{section, match[2], match[3], match[4], match[5]})
	}
	if fences := strings.Count(text, "```"); fences == 0 || fences != 2*len(examples) {
		t.Fatalf("%s has %d fences, and %d examples were found", page, fences, len(examples))
	}
	return examples
}

// checkNotRun holds the examples of a page to [notRun].
func checkNotRun(t *testing.T, page string, examples []example) {
	t.Helper()
	marked := 0
	for _, e := range examples {
		if e.mark == "not run" {
			marked++
		}
	}
	if marked != notRun[page] {
		t.Errorf("%s has %d examples that are not run, want %d", page, marked, notRun[page])
	}
}

// readRecipes returns the examples of each recipe by its title.
func readRecipes(t *testing.T) map[string][]example {
	t.Helper()
	recipes := map[string][]example{}
	for _, e := range readExamples(t, "docs/recipes.md") {
		recipes[e.section] = append(recipes[e.section], e)
	}
	return recipes
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	pages, err := fs.Glob(os.DirFS(".."), "docs/*.md")
	must(t, err)
	for _, page := range append(pages, "README.md", "CONTRIBUTING.md") {
		folder := page[:strings.LastIndex(page, "/")+1]
		for _, match := range link.FindAllStringSubmatch(readPage(t, page), -1) {
			target, anchor := folder+match[1], match[2]
			if match[1] == "" {
				target = page
			}
			if _, err := os.Stat("../" + target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.Contains(anchors(readPage(t, target)), anchor) {
				t.Errorf("%s: %s has no heading for #%s", page, target, anchor)
			}
		}
	}
}

// anchors returns the names that GitHub gives to the headings of a page.
func anchors(text string) (names []string) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.+)`).FindAllStringSubmatch(text, -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return names
}
