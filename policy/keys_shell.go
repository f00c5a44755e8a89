package policy

import (
	"errors"
	"slices"
	"strings"
)

// DangerMode says what the danger scanner blocks.
type DangerMode string

// The scanner's modes. Every mode refuses sudo.
const (
	DangerManual DangerMode = "manual" // every match
	DangerSmart  DangerMode = "smart"  // what can do lasting harm
	DangerOff    DangerMode = "off"    // nothing else
)

// ScanMode says when output is scanned for prompt injection.
type ScanMode string

// The modes of scanning output.
const (
	ScanCaptured ScanMode = "" // where output is captured
	ScanAlways   ScanMode = "true"
	ScanNever    ScanMode = "false"
)

// Shell is the [shell] table.
type Shell struct {
	// Dangerous is [DangerManual] by default.
	Dangerous DangerMode
	// Allow lists exact commands, and AllowCategories whole categories, that
	// the scanner lets through.
	Allow, AllowCategories []string
	// WatchExec judges every execve inside the sandbox.
	WatchExec bool
	// ScanOutput is [ScanCaptured] by default.
	ScanOutput ScanMode
}

// Shell returns a copy of the [shell] table.
func (p *Policy) Shell() Shell {
	s := p.shell
	s.Allow, s.AllowCategories = slices.Clone(s.Allow), slices.Clone(s.AllowCategories)
	return s
}

// dangerCategories returns the names that shell.allow_categories takes.
func dangerCategories() []string {
	return []string{
		"filesystem_deletion", "privilege_escalation", "disk_operations", "sql_drop",
		"system_file_overwrite", "service_management", "process_kill", "fork_bomb",
		"arbitrary_code_execution", "destructive_find", "destructive_git",
	}
}

func shellKeys() []key {
	return []key{
		single("shell.dangerous_commands", keyword[DangerMode]("manual", "smart", "off"),
			func(p *Policy) *DangerMode { return &p.shell.Dangerous }, ordered(DangerManual, DangerSmart, DangerOff)),
		list("shell.allow", text(parseCommand), func(p *Policy) *[]string { return &p.shell.Allow }),
		list("shell.allow_categories", keyword[string](dangerCategories()...), func(p *Policy) *[]string { return &p.shell.AllowCategories }),
		single("shell.watch_exec", boolean(), func(p *Policy) *bool { return &p.shell.WatchExec }, onlyOn),
		single("shell.scan_output", codec[ScanMode]{shapeBool, parseScanMode, func(m ScanMode) string { return string(m) }},
			func(p *Policy) *ScanMode { return &p.shell.ScanOutput }, ordered(ScanAlways, ScanCaptured, ScanNever)),
	}
}

func parseCommand(s string, _ origin) (string, error) {
	if s = strings.TrimSpace(s); s == "" {
		return "", errors.New("the command is empty")
	}
	return s, nil
}

func parseScanMode(s string, from origin) (ScanMode, error) {
	on, err := parseBool(s, from)
	if on {
		return ScanAlways, nil
	}
	return ScanNever, err
}
