package policy_test

import (
	"fmt"
	"log"

	"github.com/isolate/isolate/policy"
)

func ExamplePolicy_Narrow() {
	ceiling, err := policy.Parse([]byte(`capabilities = ["LlmMaxTokens(4000)"]`))
	if err != nil {
		log.Fatal(err)
	}
	child, err := ceiling.Narrow([]byte(`capabilities = ["LlmMaxTokens(1000)"]`))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(child.Check(policy.Capability{Kind: policy.LlmMaxTokens, Value: "500"}).Rule)

	_, err = child.Narrow([]byte(`capabilities = ["LlmMaxTokens(2000)"]`))
	fmt.Println(err)
	// Output:
	// granted by LlmMaxTokens(1000)
	// not a subset of the parent: capabilities: the parent does not grant "LlmMaxTokens(2000)"
}
