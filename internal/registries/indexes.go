package registries

import (
	"context"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
)

// An indexKind is a sort of index whose packages' files may be on another host.
type indexKind struct {
	// page is where it says so, and the group of link is the URL of such a host.
	page, link string
}

var (
	cargoIndex = indexKind{"config.json", `"dl"\s*:\s*"(https?://[^/"]+)`}
	// A Python index has no such setting. Its page for pip stands for all its pages.
	pythonIndex = indexKind{"pip/", `<a\s[^>]*?href="(https?://[^/"]+)[^"]*\.(?:whl|tar\.gz)[#"]`}
)

const (
	// askTimeout is less than the C library waits for a name server.
	askTimeout = 4 * time.Second
	// askAgainAfter keeps a command from making isolate send many requests.
	askAgainAfter = time.Minute
	maxPage       = 64 << 10
	maxFileHosts  = 4
)

// An index is a registry that can be asked where its files are.
type index struct {
	Registry
	url, link string
	// reached is guarded by the set's mu, and asked by its asking.
	reached bool
	asked   time.Time
}

// addIndexes notes registries that can be asked, and adds what they said in earlier runs.
func (l *learner) addIndexes(kind indexKind, addresses ...string) {
	for _, address := range addresses {
		r, ok := parse(address)
		page := strings.TrimSuffix(strings.TrimPrefix(address, "sparse+"), "/") + "/" + kind.page
		if r.Tool = l.tool; ok && !slices.ContainsFunc(l.set.indexes, func(i *index) bool { return i.url == page }) {
			l.set.indexes = append(l.set.indexes, &index{Registry: r, url: page, link: kind.link})
			l.set.addFileHosts(l.tool, l.set.memory.Facts[page].URLs)
		}
	}
}

// addFileHosts adds hosts that an index has named. The user did not, so they must be public.
func (s *Set) addFileHosts(tool string, addresses []string) {
	for _, address := range addresses {
		s.add(address, Registry{Tool: tool, hearsay: true})
	}
}

// Reached notes that a command has connected to a normalized host and a port.
func (s *Set) Reached(host string, port int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, i := range s.indexes {
		i.reached = i.reached || i.Host == host && i.Port == port
	}
}

// Discover is called before a normalized host is denied, since an index may keep its files
// there. It asks the indexes that a command has reached, and those in the same domain as
// the host, and adds the hosts that they name. The host itself is sent nowhere.
//
// way gives the transport to a registry. An index that does not answer adds nothing.
func (s *Set) Discover(ctx context.Context, host string, way func(Registry) http.RoundTripper) {
	if _, known := s.Find(host, 0); known {
		return
	}
	s.asking.Lock()
	defer s.asking.Unlock()
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	for _, i := range s.indexes {
		s.mu.Lock()
		inUse := i.reached || sameDomain(i.Host, host)
		s.mu.Unlock()
		if _, known := s.Find(host, 0); known || !inUse || time.Since(i.asked) < askAgainAfter || ctx.Err() != nil {
			continue
		}
		i.asked = time.Now()
		if found := i.ask(ctx, way(i.Registry)); found != nil {
			s.addFileHosts(i.Tool, found)
			s.memory.note(i.url, fact{URLs: found})
		}
	}
	s.memory.save()
}

// sameDomain reports whether two names differ only in their first label, and are not
// directly beneath a top-level domain.
func sameDomain(a, b string) bool {
	_, domainOfA, _ := strings.Cut(a, ".")
	_, domainOfB, _ := strings.Cut(b, ".")
	return domainOfA == domainOfB && strings.Contains(domainOfA, ".")
}

// ask follows no redirect.
func (i *index) ask(ctx context.Context, way http.RoundTripper) (found []string) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, i.url, nil)
	if err != nil {
		return nil
	}
	request.Header.Set("Accept", "text/html, */*;q=0.1")
	response, err := way.RoundTrip(request)
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	page, _ := io.ReadAll(io.LimitReader(response.Body, maxPage)) // the start will do
	for _, groups := range regexp.MustCompile(i.link).FindAllSubmatch(page, -1) {
		// Rewritten, so that no login in the link is remembered.
		scheme, _, _ := strings.Cut(string(groups[1]), ":")
		r, ok := parse(string(groups[1]))
		if address := scheme + "://" + r.String(); ok && response.StatusCode == http.StatusOK && len(found) < maxFileHosts && !slices.Contains(found, address) {
			found = append(found, address)
		}
	}
	return found
}
