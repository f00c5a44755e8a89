package delta

// Folders returns the host paths of the folders in or beneath which commands wrote, the
// workspace among them. Unlike [Delta.Changes], it does not look at the workspace.
func (d *Delta) Folders() (map[string]bool, error) {
	r, err := d.read()
	folders := map[string]bool{}
	if err == nil && r.Top != nil {
		r.Top.addFolders(d.Root(), folders)
	}
	return folders, err
}

func (e *entry) addFolders(path string, folders map[string]bool) {
	folders[path] = true
	for _, child := range e.Children {
		if child.Kind == Folder {
			child.addFolders(path+"/"+string(child.Name), folders)
		}
	}
}
