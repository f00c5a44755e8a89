package warm

import (
	"io"
	"strings"

	"github.com/isolate/isolate/internal/capture"
	"github.com/isolate/isolate/policy"
)

// An Edit replaces a piece of a file, as [Sandbox.ReadFile] shows it.
type Edit struct {
	Old, New string
	// All replaces each occurrence. Without it there must be exactly one.
	All bool
}

// EditFile makes an edit, and returns what changed and the number of replacements. The
// secrets in the file keep their values, and the outcome tells nothing about them.
func (s *Sandbox) EditFile(name string, edit Edit) (changed Changed, count int, err error) {
	if _, err := s.locate(policy.FileWrite, name, false); err != nil {
		return changed, 0, err
	}
	content, path, err := s.readUnmasked(name)
	if err != nil {
		return changed, 0, err
	}
	if strings.ContainsRune(content, 0) {
		return changed, 0, Invalidf("%s is not text", s.Mask(path))
	}
	if content, count, err = edit.apply(content, s.Secrets.Spans(content)); err != nil {
		return changed, 0, err
	}
	changed, err = s.WriteFile(path, []byte(content))
	return changed, count, err
}

// WouldLoseSecret reports whether content has the mark for a secret, and the file that it is to
// replace has a secret. The client has then most likely read that file, and is writing it back.
func (s *Sandbox) WouldLoseSecret(name, content string) bool {
	if len(s.Secrets) == 0 || !strings.Contains(content, capture.Redacted) {
		return false
	}
	old, _, err := s.readUnmasked(name)
	return err == nil && len(s.Secrets.Spans(old)) > 0
}

func (s *Sandbox) readUnmasked(name string) (content, path string, err error) {
	f, path, err := s.openToRead(name, false)
	if err != nil {
		return "", "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxFile+1))
	if err == nil && len(data) > MaxFile {
		err = ErrTooLarge
	}
	return string(data), path, s.explain(policy.FileRead, path, err)
}

// apply edits content, which has secrets at the given places. It searches only the masked
// text, or a guess at a secret could be tried letter by letter.
func (e Edit) apply(content string, secrets []capture.Span) (edited string, count int, err error) {
	text := mask(content, secrets)
	switch count = strings.Count(text.shown, e.Old); {
	case e.Old == "" || e.Old == e.New:
		return "", 0, Invalid("old_text must not be empty, nor the same as new_text")
	case count == 0 && strings.Contains(text.shown, "\r\n"):
		return "", 0, Invalid(`old_text is not in the file, whose lines end in \r\n: read it again, and copy the text exactly`)
	case count == 0:
		return "", 0, Invalid("old_text is not in the file: read it again, and copy the text exactly")
	case !e.All && strings.Index(text.shown, e.Old) != strings.LastIndex(text.shown, e.Old):
		return "", 0, Invalidf("old_text is in the file %d times: add the lines around it, or set replace_all", max(count, 2))
	case len(content)+count*(len(e.New)-len(e.Old)) > MaxFile:
		return "", 0, ErrTooLarge
	}
	var out strings.Builder
	for range count {
		start := text.at + strings.Index(text.shown[text.at:], e.Old)
		before, _, err := text.takeUpTo(start)
		if err != nil {
			return "", 0, err
		}
		_, covered, err := text.takeUpTo(start + len(e.Old))
		if err != nil {
			return "", 0, err
		}
		replacement, err := e.replacement(covered, len(secrets) > 0)
		if err != nil {
			return "", 0, err
		}
		out.WriteString(before + replacement)
	}
	rest, _, err := text.takeUpTo(len(text.shown))
	return out.String() + rest, count, err
}

// replacement returns the new text, with the secrets that the old one covered in the place of
// its marks. The marks must all stay, in their order, or all go.
func (e Edit) replacement(covered []string, fileHasSecrets bool) (string, error) {
	parts := strings.Split(e.New, capture.Redacted)
	marks := len(parts) - 1
	if !fileHasSecrets || marks == 0 {
		return e.New, nil
	}
	// With several secrets, only the text before each mark tells which is which.
	isAmbiguous := false
	if old := strings.Split(e.Old, capture.Redacted); len(old) != len(parts) || marks != len(covered) {
		isAmbiguous = true
	} else if marks > 1 {
		for i := range marks {
			isAmbiguous = isAmbiguous || lastLine(old[i]) != lastLine(parts[i])
		}
	}
	if isAmbiguous {
		return "", Invalidf("%s stands for a secret, and this edit would add, drop or move one: edit the text beside it, or one such line at a time", capture.Redacted)
	}
	for i, secret := range covered {
		parts[i] += secret
	}
	return strings.Join(parts, ""), nil
}

func lastLine(text string) string { return text[strings.LastIndexByte(text, '\n')+1:] }

// maskedText walks through a file's content and what is shown of it, side by side.
type maskedText struct {
	content, shown string
	// secrets are those that lie ahead. from is how far content has been taken, and at is the
	// same place in shown.
	secrets  []capture.Span
	from, at int
}

func mask(content string, secrets []capture.Span) *maskedText {
	var shown strings.Builder
	done := 0
	for _, secret := range secrets {
		shown.WriteString(content[done:secret.Start] + capture.Redacted)
		done = secret.End
	}
	return &maskedText{content: content, shown: shown.String() + content[done:], secrets: secrets}
}

// takeUpTo returns the content that is shown up to end, and the secrets in it.
func (t *maskedText) takeUpTo(end int) (content string, secrets []string, err error) {
	start := t.from
	for len(t.secrets) > 0 && t.at+t.secrets[0].Start-t.from < end {
		secret := t.secrets[0]
		secrets = append(secrets, t.content[secret.Start:secret.End])
		t.at, t.from, t.secrets = t.at+secret.Start-t.from+len(capture.Redacted), secret.End, t.secrets[1:]
	}
	if t.at > end {
		return "", nil, Invalidf("old_text has a part of %s, which stands for a secret: include all of it, or none", capture.Redacted)
	}
	t.from, t.at = t.from+end-t.at, end
	return t.content[start:t.from], secrets, nil
}
