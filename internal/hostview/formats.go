package hostview

import (
	"encoding/xml"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// Each filter here keeps only keys that it knows, so that a new kind of credential
// stays out by itself.

func publicNpmrc(text string) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(line, "=")
		key = strings.TrimSpace(key)
		scoped := strings.HasPrefix(key, "@") && strings.HasSuffix(key, ":registry")
		if scoped || slices.Contains(words("registry cache ignore-scripts save-exact legacy-peer-deps engine-strict fund audit update-notifier min-release-age"), key) {
			out.WriteString(key + "=" + publicURLs(withoutComment(value)) + "\n")
		}
	}
	return out.String()
}

func withoutComment(value string) string {
	for _, mark := range [...]string{" #", " ;", "\t#", "\t;"} {
		value, _, _ = strings.Cut(value, mark)
	}
	return strings.TrimSpace(value)
}

// keepBlocks keeps the lines that start with one of the keys, and the list items
// or further indented lines that follow each. It also keeps [headers].
func keepBlocks(text string, keys ...string) string {
	var out strings.Builder
	keep, kept, keyDepth := false, false, len(text)
	for line := range strings.Lines(text) {
		content, depth := withoutComment(line), len(line)-len(strings.TrimLeft(line, " \t"))
		switch {
		case content == "" || content[0] == '#' || content[0] == ';':
			continue
		case depth <= keyDepth && content[0] == '[':
			out.WriteString(content + "\n")
			keep, keyDepth = false, len(text)
			continue
		case depth <= keyDepth && content[0] != '-':
			keyDepth = depth
			key := content[:max(0, strings.IndexAny(content, "=:"))]
			keep = slices.Contains(keys, strings.ReplaceAll(strings.TrimSpace(key), "_", "-"))
		}
		if keep {
			kept = true
			indent, _, _ := strings.Cut(line, content)
			out.WriteString(indent + publicURLs(content) + "\n")
		}
	}
	if !kept {
		return ""
	}
	return out.String()
}

func publicPipConfig(text string) string {
	return keepBlocks(text, "index-url", "extra-index-url", "trusted-host", "find-links", "no-index", "timeout", "require-virtualenv")
}

func publicYarnrc(text string) string { return keepBlocks(text, "npmRegistryServer") }

func publicCondarc(text string) string {
	return keepBlocks(text, "channels", "default-channels", "channel-alias", "channel-priority", "custom-channels", "mirrored-channels")
}

// Key paths of TOML files, as patterns for path.Match. An array adds no level.
const (
	cargoKeys = "source/*/registry source/*/replace-with source/*/directory source/*/local-registry registries/*/index registry/default net/offline build/jobs"
	uvKeys    = "index/url index/name index/default index/explicit index-url extra-index-url find-links index-strategy pip/index-url pip/extra-index-url native-tls exclude-newer"
	miseKeys  = "tools/* tools/*/version"
)

func publicTOML(keys string) func(string) string {
	return func(text string) string {
		var document map[string]any
		if toml.Unmarshal([]byte(text), &document) != nil {
			return ""
		}
		kept := prune(document, "", words(keys))
		if kept == nil {
			return ""
		}
		out, _ := toml.Marshal(kept) // what was read can be written
		return string(out)
	}
}

// prune returns the part of a TOML value that the keys name, or nil.
func prune(value any, at string, keys []string) any {
	switch value := value.(type) {
	case map[string]any:
		table := make(map[string]any)
		for key, child := range value {
			if kept := prune(child, path.Join(at, "_"+strings.ReplaceAll(key, "/", "_")), keys); kept != nil {
				table[key] = kept
			}
		}
		if len(table) > 0 {
			return table
		}
	case []any:
		var items []any
		for _, child := range value {
			if kept := prune(child, at, keys); kept != nil {
				items = append(items, kept)
			}
		}
		if len(items) > 0 {
			return items
		}
	default:
		if !slices.ContainsFunc(keys, func(key string) bool {
			matched, _ := path.Match("_"+strings.ReplaceAll(key, "/", "/_"), at)
			return matched
		}) {
			return nil
		}
		if text, ok := value.(string); ok {
			return publicURLs(text)
		}
		return value
	}
	return nil
}

// mavenSettings leaves out servers, proxies and properties, which hold passwords.
type mavenSettings struct {
	XMLName         xml.Name          `xml:"settings"`
	LocalRepository string            `xml:"localRepository,omitempty"`
	Mirrors         []mavenRepository `xml:"mirrors>mirror"`
	Profiles        []struct {
		ID           string            `xml:"id"`
		Active       string            `xml:"activation>activeByDefault,omitempty"`
		Repositories []mavenRepository `xml:"repositories>repository"`
		Plugins      []mavenRepository `xml:"pluginRepositories>pluginRepository"`
	} `xml:"profiles>profile"`
	ActiveProfiles []string `xml:"activeProfiles>activeProfile"`
}

type mavenRepository struct {
	ID       string `xml:"id"`
	MirrorOf string `xml:"mirrorOf,omitempty"`
	URL      string `xml:"url"`
	Blocked  string `xml:"blocked,omitempty"`
}

func readMavenSettings(text string) (s mavenSettings) {
	if text != "" && xml.Unmarshal([]byte(text), &s) != nil {
		return mavenSettings{}
	}
	return s
}

// publicMavenSettings never returns "", which Maven would refuse to read.
func publicMavenSettings(text string) string {
	s := readMavenSettings(text)
	lists := [][]mavenRepository{s.Mirrors}
	for _, profile := range s.Profiles {
		lists = append(lists, profile.Repositories, profile.Plugins)
	}
	for _, repositories := range lists {
		for i := range repositories {
			repositories[i].URL = publicURLs(repositories[i].URL)
		}
	}
	out, _ := xml.MarshalIndent(s, "", "  ") // it holds only strings
	return string(out) + "\n"
}
