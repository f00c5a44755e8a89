//go:build wasip1

package main

import (
	"encoding/json"
	"errors"
	"unsafe"
)

//go:wasmimport isolate host_log
func hostLog(level uint32, text string)

//go:wasmimport isolate host_call
func hostCall(request string) uint64

// lent keeps the collector off the buffers whose address the host has.
var lent = map[uint32][]byte{}

// give returns a buffer as the ABI packs it: the pointer, then the length.
func give(buffer []byte) uint64 {
	pointer := uint32(uintptr(unsafe.Pointer(unsafe.SliceData(buffer))))
	lent[pointer] = buffer
	return uint64(pointer)<<32 | uint64(len(buffer))
}

// take returns a buffer that the host has filled.
func take(pointer uint32) []byte {
	defer delete(lent, pointer)
	return lent[pointer]
}

//go:wasmexport alloc
func alloc(size uint32) uint32 { return uint32(give(make([]byte, size)) >> 32) }

func logInfo(text string) { hostLog(2, text) }

// call makes a host call, and decodes its "ok" into result.
func call(method string, params map[string]any, result any) error {
	request, err := json.Marshal(map[string]any{"method": method, "params": params})
	if err != nil {
		return err
	}
	var reply struct {
		OK    json.RawMessage
		Error string
	}
	if err := json.Unmarshal(take(uint32(hostCall(string(request))>>32)), &reply); err != nil {
		return err
	} else if reply.Error != "" {
		return errors.New(reply.Error)
	}
	return json.Unmarshal(reply.OK, result)
}
