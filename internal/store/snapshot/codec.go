package snapshot

import (
	"bytes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"os"
	"slices"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/crypto/chacha20poly1305"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// maxDecoded bounds what one stored chunk or manifest may expand to.
const maxDecoded = 1 << 30

// chunkID names a chunk by its content.
type chunkID [sha256.Size]byte

func (id chunkID) String() string { return hex.EncodeToString(id[:]) }

// codec names, compresses and encrypts. The zero keys mean no encryption.
type codec struct {
	encoder *zstd.Encoder
	// manifestEncoder only looks for repeats, as a manifest is mostly hashes.
	manifestEncoder *zstd.Encoder
	decoder         *zstd.Decoder

	nameKey []byte
	aead    cipher.AEAD
	// cutSeed keeps the sizes of chunks from telling what they hold.
	cutSeed uint64
	// keyID tells keys apart without revealing them.
	keyID string
}

func newCodec(keyFile string) (*codec, error) {
	options := []zstd.EOption{zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false), zstd.WithWindowSize(maxChunk)}
	encoder, err := zstd.NewWriter(nil, options...)
	if err != nil {
		return nil, err
	}
	manifestEncoder, err := zstd.NewWriter(nil, append(options, zstd.WithNoEntropyCompression(true))...)
	if err != nil {
		return nil, err
	}
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(maxDecoded))
	if err != nil {
		return nil, err
	}
	c := &codec{encoder: encoder, manifestEncoder: manifestEncoder, decoder: decoder}
	if keyFile == "" {
		return c, nil
	}
	key, err := readKey(keyFile)
	if err != nil {
		return nil, err
	}
	derived, err := hkdf.Key(sha256.New, key, nil, "brig snapshot store 1", 80)
	if err != nil {
		return nil, err
	}
	c.nameKey = derived[:32]
	c.cutSeed = binary.LittleEndian.Uint64(derived[64:72])
	c.keyID = hex.EncodeToString(derived[72:])
	c.aead, err = chacha20poly1305.NewX(derived[32:64])
	return c, err
}

func readKey(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, sandbox.Errorf(sandbox.CodeInvalid, "read the snapshot key: %v", err)
	}
	key, err := hex.DecodeString(string(bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff")))))
	if err != nil || len(key) != 32 {
		return nil, sandbox.Errorf(sandbox.CodeInvalid, "the snapshot key in %s is not 64 hex digits", path).
			WithHint("Make one with: openssl rand -hex 32")
	}
	return key, nil
}

func (c *codec) name(plain []byte) chunkID {
	if c.nameKey == nil {
		return sha256.Sum256(plain)
	}
	mac := hmac.New(sha256.New, c.nameKey)
	mac.Write(plain)
	return chunkID(mac.Sum(nil))
}

// seal appends the stored form of plain to dst.
func (c *codec) seal(dst, plain []byte, id chunkID) []byte {
	return c.sealWith(c.encoder, dst, plain, id)
}

func (c *codec) sealWith(encoder *zstd.Encoder, dst, plain []byte, id chunkID) []byte {
	if c.aead == nil {
		return encoder.EncodeAll(plain, dst)
	}
	var nonce [chacha20poly1305.NonceSizeX]byte
	rand.Read(nonce[:])
	dst = append(dst, nonce[:]...)
	start := len(dst)
	dst = slices.Grow(encoder.EncodeAll(plain, dst), c.aead.Overhead())
	return c.aead.Seal(dst[:start], nonce[:], dst[start:], id[:])
}

// open returns the content of stored, if that is what id names. It reuses buf.
func (c *codec) open(buf, stored []byte, id chunkID) ([]byte, error) {
	if c.aead != nil {
		n := c.aead.NonceSize()
		if len(stored) < n {
			return nil, errors.New("it is cut short")
		}
		var err error
		if stored, err = c.aead.Open(nil, stored[:n], stored[n:], id[:]); err != nil {
			return nil, err
		}
	}
	plain, err := c.decoder.DecodeAll(stored, buf[:0])
	if err != nil {
		return nil, err
	}
	if c.name(plain) != id {
		return nil, errors.New("its checksum is wrong")
	}
	return plain, nil
}
