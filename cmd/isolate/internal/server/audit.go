package server

import (
	"errors"
	"net/http"
	"net/url"
	"strconv"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/internal/audit"
)

const (
	defaultPage, maxPage = 100, 1000
	// maxPageBytes ends a page of long entries early.
	maxPageBytes = 8 << 20
)

type auditPage struct {
	Entries []audit.Entry `json:"entries"`
	// Next is the "after" of the next page, if there is one.
	Next *uint64 `json:"next"`
	// Damage says where the log holds something that is no entry.
	Damage string `json:"damage,omitempty"`
}

type usageList struct {
	Usage  []audit.Usage `json:"usage"`
	Damage string        `json:"damage,omitempty"`
}

func (s *server) log() (audit.Log, error) {
	if s.Policy.Audit().Off {
		return audit.Log{}, refuse(http.StatusConflict, "this server keeps no audit log: its policy has audit.path = \"off\"")
	}
	return audit.Open(s.Policy.Audit().Path)
}

// describeBrokenChain sets apart a broken log, whose other entries are still worth having.
func describeBrokenChain(err error) (string, error) {
	if broken := new(audit.ChainError); errors.As(err, &broken) {
		return broken.Error(), nil
	}
	return "", err
}

func (s *server) audit(w http.ResponseWriter, r *http.Request) error {
	filter, err := parseFilter(r.URL.Query())
	if err != nil {
		return err
	}
	log, err := s.log()
	if err != nil {
		return err
	}
	page, room, size := auditPage{Entries: []audit.Entry{}}, maxPageBytes, filter.Limit
	filter.Limit++ // to learn whether there is another page
	err = s.auditPages.Each(log, filter, func(e audit.Entry) error {
		if n := len(page.Entries); n == size || room <= 0 {
			page.Next = &page.Entries[n-1].Seq
			return audit.ErrPageFull
		}
		page.Entries, room = append(page.Entries, e), room-len(e.Details)
		return nil
	})
	if page.Damage, err = describeBrokenChain(err); err != nil {
		return err
	}
	return answer(w, http.StatusOK, page)
}

func parseFilter(query url.Values) (f audit.Filter, err error) {
	f = audit.Filter{Label: query.Get("agent_id"), SandboxID: query.Get("sandbox_id"), Limit: defaultPage}
	switch name := query.Get("event_type"); name {
	case "":
	case "sandbox":
		f.Event = audit.ViolationFound
	default:
		if f.Event, err = audit.ParseEvent(name); err != nil {
			return f, warm.Invalidf("event_type: %v", err)
		}
	}
	var after int
	for name, to := range map[string]*int{"after": &after, "offset": &f.Offset, "limit": &f.Limit} {
		if !query.Has(name) {
			continue
		}
		if *to, err = strconv.Atoi(query.Get(name)); err != nil || *to < 0 {
			return f, warm.Invalidf("%s must be a whole number", name)
		}
	}
	f.After = uint64(after)
	if f.Limit < 1 || f.Limit > maxPage {
		return f, warm.Invalidf("limit must be from 1 to %d", maxPage)
	}
	return f, nil
}

func (s *server) usage(w http.ResponseWriter, r *http.Request) error {
	log, err := s.log()
	if err != nil {
		return err
	}
	sums, err := log.Usage(audit.Filter{Label: r.URL.Query().Get("agent_id")})
	list := usageList{Usage: append([]audit.Usage{}, sums...)}
	if list.Damage, err = describeBrokenChain(err); err != nil {
		return err
	}
	return answer(w, http.StatusOK, list)
}
