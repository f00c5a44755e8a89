package danger

import (
	"slices"
	"strings"
)

const droppable = "TABLE TABLES DATABASE SCHEMA KEYSPACE TABLESPACE OWNED VIEW MATERIALIZED INDEX USER ROLE MEASUREMENT TEMPORARY"

func sendsDestructiveSQL(c *call) bool {
	return c.scan.spend(len(c.scan.stdin)) && destructiveSQL(c.scan.stdin) || slices.ContainsFunc(c.args, func(w word) bool {
		text := w.text
		if strings.HasPrefix(text, "--") && assigns(text) {
			_, text, _ = strings.Cut(text, "=")
		} else if i := strings.IndexAny(text, "ceqQ"); i > 0 && text[0] == '-' && text[1] != '-' {
			text = text[i+1:] // -e"DROP …"
		}
		return destructiveSQL(text)
	})
}

func isDestructiveSQL(c *call) bool {
	return known(c.operand(0)) && destructiveSQL(c.name+" "+joined(c.args))
}

func dropsCollection(c *call) bool {
	return mentions(joined(c.args)+c.scan.stdin, "dropDatabase( .drop( .deleteMany({}) .remove({})")
}

// destructiveSQL looks at how each statement starts, outside strings and comments.
func destructiveSQL(text string) bool {
	for statement := range strings.SplitSeq(strings.ToUpper(bareSQL(text)), ";") {
		w := strings.Fields(statement)
		for len(w) > 0 && (listed("BEGIN DO $$ THEN GO", w[0]) || !known(w[0])) {
			w = w[1:]
		}
		if len(w) < 2 {
			continue
		}
		drop := slices.Index(w, "DROP")
		switch {
		case drop >= 0 && drop+1 < len(w) && listed(droppable, w[drop+1]) && w[0] != "ALTER" && w[0] != "GRANT" && w[0] != "REVOKE",
			w[0] == "TRUNCATE" && w[1][0] != '(',
			w[0] == "DELETE" && w[1] == "FROM" && !slices.Contains(w, "WHERE") && known(statement),
			w[0] == "ALTER" && drop > 0 && drop+1 < len(w) && listed("COLUMN PARTITION", w[drop+1]):
			return true
		}
	}
	return false
}

func bareSQL(text string) string {
	var out strings.Builder
	for text != "" {
		skip, end, instead := 1, "", " "
		switch {
		case text[0] == '\'', text[0] == '"', text[0] == '`':
			end, instead = text[:1], " X "
		case strings.HasPrefix(text, "--"):
			end = "\n"
		case strings.HasPrefix(text, "/*") && !strings.HasPrefix(text, "/*!"): // MySQL runs /*! … */
			skip, end = 2, "*/"
		default:
			instead = text[:1]
		}
		out.WriteString(instead)
		_, text, _ = strings.Cut(text[skip:], end)
	}
	return out.String()
}
