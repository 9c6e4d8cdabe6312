package probe

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"

	"golang.org/x/crypto/cryptobyte"
)

// The numbers of RFC 8446.
const (
	recordChangeCipher, recordHandshake                                = 20, 22
	messageClientHello, messageCertificate                             = 1, 11
	extName, extGroups, extSignatures, extVersions, extKeyShare uint16 = 0, 10, 13, 43, 51
)

var (
	errNoTLS13 = errors.New("no TLS 1.3 certificate of that key type")

	signatureSchemes = map[x509.PublicKeyAlgorithm][]tls.SignatureScheme{
		x509.RSA:     {tls.PSSWithSHA256, tls.PSSWithSHA384, tls.PSSWithSHA512},
		x509.ECDSA:   {tls.ECDSAWithP256AndSHA256, tls.ECDSAWithP384AndSHA384, tls.ECDSAWithP521AndSHA512},
		x509.Ed25519: {tls.Ed25519},
	}
)

// helloTLS13 asks a TLS 1.3 server for its certificate of one key type, which crypto/tls has
// no way to do. It goes only as far as the certificate, and sends nothing but the hello.
func helloTLS13(_ context.Context, socket net.Conn, request Request) ([]*x509.Certificate, error) {
	key, err := ecdh.X25519().GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	hello := clientHello(request, key.PublicKey().Bytes())
	if _, err := socket.Write(slices.Concat([]byte{recordHandshake, 3, 1}, sized(2, hello))); err != nil {
		return nil, err
	}
	header, serverHello, err := readRecord(socket)
	if err != nil || header[0] != recordHandshake {
		return nil, errNoTLS13
	}
	share, err := ecdh.X25519().NewPublicKey(keyShare(serverHello))
	if err != nil {
		return nil, errNoTLS13
	}
	shared, err := key.ECDH(share)
	if err != nil {
		return nil, err
	}
	aead, iv := handshakeKeys(shared, slices.Concat(hello, serverHello))
	var messages []byte
	for sequence := byte(0); sequence < 64; {
		header, record, err := readRecord(socket)
		if err != nil {
			return nil, err
		}
		if header[0] == recordChangeCipher {
			continue
		}
		nonce := slices.Clone(iv)
		nonce[len(nonce)-1] ^= sequence
		sequence++
		plain, err := aead.Open(nil, nonce, record, header)
		for len(plain) > 0 && plain[len(plain)-1] == 0 {
			plain = plain[:len(plain)-1]
		}
		if err != nil || len(plain) == 0 || plain[len(plain)-1] != recordHandshake {
			break
		}
		messages = append(messages, plain[:len(plain)-1]...)
		if chain := certificatesIn(messages); len(chain) > 0 {
			return chain, nil
		}
	}
	return nil, errNoTLS13
}

// sized puts the parts behind their length, in that many bytes.
func sized(width int, parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body)))[4-width:], body...)
}

func numbers[Number ~uint16](values ...Number) (data []byte) {
	for _, value := range values {
		data = binary.BigEndian.AppendUint16(data, uint16(value))
	}
	return data
}

func clientHello(request Request, publicKey []byte) []byte {
	extensions := slices.Concat(
		numbers(extVersions), sized(2, sized(1, numbers[uint16](tls.VersionTLS13))),
		numbers(extGroups), sized(2, sized(2, numbers(tls.X25519))),
		numbers(extKeyShare), sized(2, sized(2, numbers(tls.X25519), sized(2, publicKey))),
		numbers(extSignatures), sized(2, sized(2, numbers(signatureSchemes[request.KeyType]...))))
	if name := request.serverName(); name != "" && net.ParseIP(name) == nil {
		extensions = slices.Concat(extensions, numbers(extName), sized(2, sized(2, []byte{0}, sized(2, []byte(name)))))
	}
	random := sha256.Sum256(publicKey)
	return slices.Concat([]byte{messageClientHello}, sized(3, numbers[uint16](tls.VersionTLS12), random[:], sized(1),
		sized(2, numbers(tls.TLS_AES_128_GCM_SHA256)), sized(1, []byte{0}), sized(2, extensions)))
}

func readRecord(from io.Reader) (header, body []byte, err error) {
	header = make([]byte, 5)
	_, err = io.ReadFull(from, header)
	if err == nil {
		body = make([]byte, binary.BigEndian.Uint16(header[3:]))
		_, err = io.ReadFull(from, body)
	}
	return header, body, err
}

func keyShare(serverHello cryptobyte.String) []byte {
	const beforeSession, beforeExtensions, beforeKey = 4 + 2 + 32, 2 + 1, 2 + 2
	var session, extensions, body cryptobyte.String
	var kind uint16
	ok := serverHello.Skip(beforeSession) && serverHello.ReadUint8LengthPrefixed(&session) &&
		serverHello.Skip(beforeExtensions) && serverHello.ReadUint16LengthPrefixed(&extensions)
	for ok && extensions.ReadUint16(&kind) && extensions.ReadUint16LengthPrefixed(&body) {
		if kind == extKeyShare && body.Skip(beforeKey) {
			return body
		}
	}
	return nil
}

// handshakeKeys derives the server's, by section 7.1. With these fixed sizes, no step can fail.
func handshakeKeys(shared, hellos []byte) (cipher.AEAD, []byte) {
	expand := func(secret []byte, label string, hash []byte, size uint16) []byte {
		info := slices.Concat(numbers(size), sized(1, []byte("tls13 "+label)), sized(1, hash))
		key, _ := hkdf.Expand(sha256.New, secret, string(info), int(size))
		return key
	}
	nothing, transcript := sha256.Sum256(nil), sha256.Sum256(hellos)
	early, _ := hkdf.Extract(sha256.New, make([]byte, sha256.Size), nil)
	secret, _ := hkdf.Extract(sha256.New, shared, expand(early, "derived", nothing[:], sha256.Size))
	traffic := expand(secret, "s hs traffic", transcript[:], sha256.Size)
	block, _ := aes.NewCipher(expand(traffic, "key", nil, 16))
	aead, _ := cipher.NewGCM(block)
	return aead, expand(traffic, "iv", nil, 12)
}

// certificatesIn returns nothing until the messages hold a whole and sound Certificate.
func certificatesIn(messages cryptobyte.String) (chain []*x509.Certificate) {
	var kind uint8
	var body, list, der, ignored cryptobyte.String
	for messages.ReadUint8(&kind) && messages.ReadUint24LengthPrefixed(&body) {
		ok := kind == messageCertificate && body.ReadUint8LengthPrefixed(&ignored) &&
			body.ReadUint24LengthPrefixed(&list)
		for ok && list.ReadUint24LengthPrefixed(&der) && list.ReadUint16LengthPrefixed(&ignored) {
			certificate, err := x509.ParseCertificate(der)
			if err != nil {
				return nil
			}
			chain = append(chain, certificate)
		}
	}
	return chain
}
