// Package lineage lets isolate's own packages ask where a policy's grants came from, without
// making that question a part of the policy package's API.
package lineage

// CallersFiles takes a *policy.Policy, and returns the patterns of the file grants that no child
// policy chose: those of its oldest ancestor, and those that were added by trusted settings.
// They are the grants as a guest has them. The policy package sets this variable.
var CallersFiles func(policy any) (reads, writes []string)
