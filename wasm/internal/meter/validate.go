package meter

import (
	"context"
	"fmt"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
)

type validated struct{}

// Validate has wazero check the module as it came, so that rewriting is not all
// that keeps an invalid one out, and errors give its own indexes. Call it after
// [Module.Rewrite], which bounds the work.
func (m *Module) Validate(ctx context.Context) (err error) {
	r := wazero.NewRuntimeWithConfig(ctx, wazero.NewRuntimeConfigInterpreter())
	defer r.Close(ctx)
	defer func() {
		if cause := recover(); cause != nil && cause != (validated{}) {
			err = fmt.Errorf("the validator failed: %v", cause)
		}
	}()
	// wazero cannot be asked to validate only, but it asks for listeners between
	// validating and compiling.
	stop := func(api.FunctionDefinition) experimental.FunctionListener { panic(validated{}) }
	_, err = r.CompileModule(experimental.WithFunctionListenerFactory(ctx, experimental.FunctionListenerFactoryFunc(stop)), m.Stripped())
	return err
}
