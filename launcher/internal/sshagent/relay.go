package sshagent

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"golang.org/x/crypto/cryptobyte"

	"github.com/isolate/isolate/internal/audit"
	"github.com/isolate/isolate/report"
)

// The messages are read here and not by x/crypto/ssh/agent, because linking that package adds
// 200 allocations to every start, and its server logs each refusal to the standard logger.
// The tests hold the two against each other.

// The types of message, from the agent's protocol.
const (
	failure     = 5
	success     = 6
	listRequest = 11
	signRequest = 13
	signAnswer  = 14
	extension   = 27
)

// sessionBind tells the agent which server a connection is for. Without it, a key that was
// added for some hosts only (ssh-add -h) signs nothing.
const sessionBind = "session-bind@openssh.com"

const (
	// maxMessage is OpenSSH's limit too.
	maxMessage = 256 << 10
	// maxSignatures keeps a command from pushing older entries out of the audit log.
	maxSignatures = 10_000
)

// relay answers a client's requests until either connection fails.
func (a *Agent) relay(client, agent io.ReadWriter) {
	s := session{Agent: a, agent: agent}
	for {
		request, err := readMessage(client)
		if err != nil {
			return
		}
		answer, err := s.answer(request)
		if err != nil || writeMessage(client, answer) != nil {
			return
		}
	}
}

// A session is one client's connection to the agent.
type session struct {
	*Agent
	agent io.ReadWriter
	// hostKey is the fingerprint of the server that the agent has bound the connection to.
	hostKey string
}

func (s *session) answer(request []byte) ([]byte, error) {
	body := cryptobyte.String(request[1:])
	switch request[0] {
	case listRequest:
		return s.ask(request[:1])
	case signRequest:
		return s.sign(request)
	case extension:
		// Clients try extensions to see what there is, so the others are no violation.
		if string(field(&body)) != sessionBind {
			return []byte{failure}, nil
		}
		answer, err := s.ask(request)
		if err == nil && answer[0] == success {
			s.hostKey = fingerprint(field(&body))
		}
		return answer, err
	}
	s.refused(requestName(request[0]), "denied: the SSH agent only lists keys and signs, and was asked to "+requestName(request[0]))
	return []byte{failure}, nil
}

// sign hands a signature to the client only once it is in the log.
func (s *session) sign(request []byte) ([]byte, error) {
	body := cryptobyte.String(request[1:])
	key, data := field(&body), field(&body)
	if s.signatures.Add(1) > maxSignatures {
		s.refused("sign", fmt.Sprintf("denied: the SSH agent signs at most %d times for one sandbox", maxSignatures))
		return []byte{failure}, nil
	}
	answer, err := s.ask(request)
	if err != nil || answer[0] != signAnswer {
		return []byte{failure}, err
	}
	signature := describe(data)
	signature.Key, signature.HostKey = fingerprint(key), s.hostKey
	if !s.recorder.Signed(signature) {
		return []byte{failure}, nil
	}
	return answer, nil
}

func (s *session) ask(request []byte) ([]byte, error) {
	if err := writeMessage(s.agent, request); err != nil {
		return nil, err
	}
	return readMessage(s.agent)
}

func (a *Agent) refused(target, detail string) {
	a.recorder.Violated(report.Violation{Kind: report.KindCapability, Category: "ssh_agent", Target: target, Detail: detail})
}

func requestName(kind byte) string {
	switch kind {
	case 17, 20, 25, 26:
		return "add a key"
	case 9, 18, 19, 21:
		return "remove keys"
	case 22, 23:
		return "lock or unlock"
	}
	return fmt.Sprint("answer a request of type ", kind)
}

// describe says what a signature of data is good for.
func describe(data []byte) audit.Signature {
	const loginRequest, longest = 50, 256
	signature := audit.Signature{Purpose: "unknown", Data: fingerprint(data)}
	rest, isFile := bytes.CutPrefix(data, []byte("SSHSIG"))
	body := cryptobyte.String(rest)
	first := field(&body) // a file's namespace, or a login's session
	var kind uint8
	if isFile && len(first) <= longest {
		signature.Purpose, signature.Namespace = "file", string(first)
	} else if first != nil && body.ReadUint8(&kind) && kind == loginRequest {
		signature.Purpose = "login"
		if user := field(&body); len(user) <= longest {
			signature.User = string(user)
		}
	}
	return signature
}

// field reads bytes that follow their 32-bit length. It returns nil if they are cut short.
func field(from *cryptobyte.String) (value []byte) {
	var size uint32
	if !from.ReadUint32(&size) || !from.ReadBytes(&value, int(size)) {
		return nil
	}
	return value
}

// fingerprint is a hash in the form in which ssh-add -l shows a key.
func fingerprint(data []byte) string {
	sum := sha256.Sum256(data)
	return "SHA256:" + base64.RawStdEncoding.EncodeToString(sum[:])
}

// readMessage returns a message of at least one byte.
func readMessage(from io.Reader) ([]byte, error) {
	var size uint32
	if err := binary.Read(from, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	if size == 0 || size > maxMessage {
		return nil, errors.New("the message is empty or too long")
	}
	message := make([]byte, size)
	_, err := io.ReadFull(from, message)
	return message, err
}

func writeMessage(to io.Writer, message []byte) error {
	_, err := to.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...))
	return err
}
