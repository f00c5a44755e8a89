package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/glob"
)

// diskPrefixes start the references to images that are not in a registry.
var diskPrefixes = [...]string{"oci:", "docker-archive:"}

func imageKeys() []key {
	return []key{
		single("sandbox.image", text(parseImage), func(p *Policy) *string { return &p.sandbox.Image }, fixed).
			narrowedBy(imageWithin),
		single("sandbox.rootfs", text(parseRootfs), func(p *Policy) *string { return &p.sandbox.Rootfs }, fixed).
			narrowedBy(rootfsWithin),
		list("sandbox.images", text(parseImagePattern), func(p *Policy) *[]string { return &p.sandbox.Images }),
		single("sandbox.as_root", boolean(), func(p *Policy) *bool { return &p.sandbox.AsRoot }, onlyOff).
			narrowedBy(asRootWithin),
	}
}

// AllowsImage reports whether a child policy may choose an image: the policy's own, or
// one that matches a pattern in sandbox.images. References are compared as they are written.
func (p *Policy) AllowsImage(reference string) bool {
	return reference != "" && reference == p.sandbox.Image || p.listsImage(reference)
}

// listsImage reports whether a reference matches a pattern in sandbox.images.
func (p *Policy) listsImage(reference string) bool {
	return slices.ContainsFunc(p.sandbox.Images, func(pattern string) bool {
		// No wildcard stands for a prefix, or "**" would open every folder of the host.
		prefix, name := cutDiskPrefix(reference)
		wanted, pattern := cutDiskPrefix(pattern)
		return reference != "" && prefix == wanted && glob.Path("/"+strings.TrimPrefix(pattern, "/")).Match("/"+strings.TrimPrefix(name, "/"))
	})
}

func cutDiskPrefix(reference string) (prefix, rest string) {
	for _, prefix := range diskPrefixes {
		if rest, ok := strings.CutPrefix(reference, prefix); ok {
			return prefix, rest
		}
	}
	return "", reference
}

// imageWithin lets no child go back to the host's system, which the parent does not show.
func imageWithin(child, parent *Policy) error {
	switch image := child.sandbox.Image; {
	case image == parent.sandbox.Image || parent.AllowsImage(image):
		return nil
	case image == "":
		return fmt.Errorf("the parent runs in %q, and not on the host's system", parent.sandbox.Image)
	default:
		return fmt.Errorf("%q matches none of the parent's sandbox.images", image)
	}
}

func rootfsWithin(child, parent *Policy) error {
	if rootfs := child.sandbox.Rootfs; rootfs == parent.sandbox.Rootfs || rootfs == "" && child.sandbox.Image != "" {
		return nil
	}
	return errors.New("only an image from the parent's sandbox.images can take the place of the parent's system")
}

// asRootWithin lets a child be root in an image that it was free to choose, since that
// image could have held any program.
func asRootWithin(child, parent *Policy) error {
	if child.sandbox.AsRoot && !parent.sandbox.AsRoot && !parent.listsImage(child.sandbox.Image) {
		return errors.New("the parent is not root, and the child is not in an image from the parent's sandbox.images")
	}
	return nil
}

func parseRootfs(s string, from origin) (string, error) {
	if s == "" || s == RootNone {
		return "", nil
	}
	return parsePath(s, from)
}

func parseImage(s string, from origin) (string, error) {
	if s = strings.TrimSpace(s); s == "" || s == RootNone {
		return "", nil
	}
	return parseReference(s, from, parsePath, "")
}

func parseImagePattern(s string, from origin) (string, error) {
	return parseReference(strings.TrimSpace(s), from, parsePathPattern, "*")
}

// parseReference makes the path in a reference absolute. Of a name in a registry it
// refuses what could match a pattern and then mean something else.
func parseReference(s string, from origin, parsePath func(string, origin) (string, error), wildcard string) (string, error) {
	if prefix, rest := cutDiskPrefix(s); prefix != "" {
		path, err := parsePath(rest, from)
		return prefix + path, err
	}
	odd := func(part string) bool { return part == "" || part == "." || part == ".." }
	if !madeOf(s, "._-/:@[]"+wildcard) || slices.ContainsFunc(strings.Split(s, "/"), odd) {
		return "", fmt.Errorf("%q is neither oci:DIR, docker-archive:FILE nor [REGISTRY/]NAME[:TAG][@DIGEST]", s)
	}
	return s, nil
}
