package policy

import (
	"bytes"
	"os"
	"slices"
	"testing"
)

func TestLayersGiveThePolicyThatWasLoaded(t *testing.T) {
	dir := t.TempDir()
	for _, preset := range Presets() {
		for name, text := range map[string]string{
			"base.toml": "extends = '" + preset + "'\nsandbox.read_only = ['data']\ntrust = 0.9",
			"top.toml":  "extends = 'base.toml'\ntrust = 0.8",
		} {
			if err := os.WriteFile(dir+"/"+name, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		loaded, layers, err := LoadLayers("", dir+"/top.toml")
		if err != nil || len(layers) != 3 || os.Remove(dir+"/base.toml") != nil {
			t.Fatalf("%s: %v, %v", preset, layers, err)
		}
		layered, err := Default().WithLayers(layers...)
		if err != nil {
			t.Fatal(err)
		}
		want, _ := loaded.MarshalTOML()
		got, _ := layered.MarshalTOML()
		if !bytes.Equal(got, want) || !slices.Contains(layered.Files(), dir+"/base.toml") {
			t.Errorf("%s: got\n%s\nwant\n%s", preset, got, want)
		}
	}
}
