package policy

import "testing"

func TestWhichImagesAChildMayChoose(t *testing.T) {
	parent := with("sandbox.image=base:1", "sandbox.images=debian:*", "sandbox.images=example.com/team/**", "sandbox.images=oci:/srv/images/*")
	for reference, want := range map[string]bool{
		"debian:12": true, "example.com/team/a/b:1": true, "oci:/srv/images/a": true, "oci:/srv/images/a:tag": true,
		"base:2": false, "debian": false, "debian:5000/other": false, "example.com/teammate/a": false, "example.com.test/team/a": false,
		"example.com/team/../other": false, "oci:/srv/images/../a": false, "oci:/srv/images/a/b": false, "docker-archive:/srv/images/a": false,
		"none": false, "": false,
	} {
		_, err := parent.Narrow([]byte("sandbox.as_root = true\nsandbox.image = '" + reference + "'"))
		if (err == nil) != want {
			t.Errorf("%q: got %v, want allowed: %t", reference, err, want)
		}
	}
	if _, err := parent.Narrow([]byte("sandbox.image = 'base:1'")); err != nil {
		t.Errorf("a child could not name its parent's image: %v", err)
	}
	if _, err := parent.Narrow([]byte("sandbox.as_root = true")); err == nil {
		t.Error("a child became root in its parent's image, which is not listed")
	}
	if anyName := with("sandbox.images=**"); !anyName.AllowsImage("example.com/a/b") || anyName.AllowsImage("oci:/home") {
		t.Error(`"**" must match every name in a registry, and nothing on disk`)
	}
	if _, err := with("sandbox.image=base:1").Narrow([]byte("sandbox.as_root = true")); err == nil {
		t.Error("a child became root under a parent that lists no images")
	}
}
