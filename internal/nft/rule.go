package nft

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const (
	// first is the register that steps work in. A key runs on into those after it.
	first = unix.NFT_REG32_00
	// masqueradeBit in a packet's mark is the one that Kubernetes networks set aside for this.
	masqueradeBit = 0x4000
	// destinationNAT is IPS_DST_NAT in a connection's status.
	destinationNAT      = 1 << 5
	icmpPortUnreachable = 3
)

// Rule is steps that a packet takes until one does not match.
type Rule []Step

// Step is a condition or an action.
type Step []expr.Any

func (r Rule) expressions() []expr.Any { return slices.Concat(r...) }

// Not turns a condition that ends in a comparison into its opposite.
func Not(condition Step) Step {
	last := len(condition) - 1
	opposite := *condition[last].(*expr.Cmp)
	opposite.Op = expr.CmpOpEq + expr.CmpOpNeq - opposite.Op
	return append(condition[:last:last], &opposite)
}

func equals(data []byte) expr.Any { return &expr.Cmp{Register: first, Op: expr.CmpOpEq, Data: data} }

func masked(mask, xor []byte) expr.Any {
	return &expr.Bitwise{SourceRegister: first, DestRegister: first, Len: uint32(len(mask)), Mask: mask, Xor: xor}
}

func hasAnyBit(load expr.Any, bits uint32) Step {
	return Not(Step{load, masked(native(bits), native(0)), equals(native(0))})
}

// In matches the link that a packet came in by. A name that ends in * is a prefix.
func In(link string) Step { return linkIs(expr.MetaKeyIIFNAME, link) }

// Out matches the link that a packet leaves by.
func Out(link string) Step { return linkIs(expr.MetaKeyOIFNAME, link) }

func linkIs(key expr.MetaKey, link string) Step {
	name, isPrefix := strings.CutSuffix(link, "*")
	if !isPrefix {
		name += "\x00"
	}
	return Step{&expr.Meta{Register: first, Key: key}, equals([]byte(name))}
}

func From(addresses netip.Prefix) Step { return within(Source, addresses) }

func To(addresses netip.Prefix) Step { return within(Destination, addresses) }

func within(field Field, addresses netip.Prefix) Step {
	return Step{field.load(first, 0), masked(net.CIDRMask(addresses.Bits(), 32), native(0)), equals(addresses.Addr().AsSlice())}
}

// FromPattern matches a source address that has the bits of pattern where mask has ones.
func FromPattern(pattern netip.Addr, mask net.IPMask) Step {
	return Step{Source.load(first, 0), masked(mask, native(0)), equals(pattern.AsSlice())}
}

// Loopback is 127.0.0.0/8.
func Loopback() netip.Prefix { return netip.PrefixFrom(netip.AddrFrom4([4]byte{127}), 8) }

// ToThisHost matches a packet for any of the host's own addresses.
func ToThisHost() Step {
	return Step{&expr.Fib{Register: first, FlagDADDR: true, ResultADDRTYPE: true}, equals(native(unix.RTN_LOCAL))}
}

func over(protocol uint8) Step { return Step{Protocol.load(first, 0), equals([]byte{protocol})} }

// ToPorts matches a protocol, and destination ports from lowest to highest.
func ToPorts(protocol uint8, lowest, highest uint16) Step {
	from, to := binary.BigEndian.AppendUint16(nil, lowest), binary.BigEndian.AppendUint16(nil, highest)
	return append(over(protocol), DestinationPort.load(first, 0), &expr.Range{Op: expr.CmpOpEq, Register: first, FromData: from, ToData: to})
}

// VXLAN matches the packets of one VXLAN network.
func VXLAN(port uint16, id uint32) Step {
	const idOffset, idSize = 12, 3
	load := &expr.Payload{DestRegister: first, Base: expr.PayloadBaseTransportHeader, Offset: idOffset, Len: idSize}
	return append(ToPorts(unix.IPPROTO_UDP, port, port), load, equals(binary.BigEndian.AppendUint32(nil, id)[4-idSize:]))
}

// FromHardware matches a frame whose source address starts with prefix.
func FromHardware(prefix net.HardwareAddr) Step {
	const sourceOffset = 6
	return Step{&expr.Payload{DestRegister: first, Base: expr.PayloadBaseLLHeader, Offset: sourceOffset, Len: uint32(len(prefix))}, equals(prefix)}
}

// FrameForHost matches a frame that is addressed to the bridge itself.
func FrameForHost() Step {
	return Step{&expr.Meta{Register: first, Key: expr.MetaKeyPKTTYPE}, equals([]byte{unix.PACKET_HOST})}
}

func IsARP() Step {
	return Step{&expr.Meta{Register: first, Key: expr.MetaKeyPROTOCOL}, equals(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ARP))}
}

// OneIn matches one packet in n, at random.
func OneIn(n int) Step { return Step{Slot.load(first, n), equals(native(0))} }

func inState(bits uint32) Step {
	return hasAnyBit(&expr.Ct{Register: first, Key: expr.CtKeySTATE}, bits)
}

// Known matches the packets of a connection that was let through, and errors about it.
func Known() Step { return inState(expr.CtStateBitESTABLISHED | expr.CtStateBitRELATED) }

// Invalid matches packets that fit no connection, and that NAT therefore leaves as they are.
func Invalid() Step { return inState(expr.CtStateBitINVALID) }

// Redirected matches connections whose destination was rewritten.
func Redirected() Step {
	return hasAnyBit(&expr.Ct{Register: first, Key: expr.CtKeySTATUS}, destinationNAT)
}

// Marked matches the packets that Mark was applied to.
func Marked() Step {
	return hasAnyBit(&expr.Meta{Register: first, Key: expr.MetaKeyMARK}, masqueradeBit)
}

// Mark asks a later chain to masquerade the connection.
func Mark() Step { return setMarkBit(masqueradeBit) }

func Unmark() Step { return setMarkBit(0) }

func setMarkBit(to uint32) Step {
	return Step{
		&expr.Meta{Register: first, Key: expr.MetaKeyMARK},
		masked(native(^uint32(masqueradeBit)), native(to)),
		&expr.Meta{Register: first, Key: expr.MetaKeyMARK, SourceRegister: true},
	}
}

// Masquerade picks source ports at random, or connections made at the same moment would collide.
func Masquerade() Step { return Step{&expr.Masq{FullyRandom: true}} }

func Redirect(target netip.AddrPort) Step {
	return Step{
		&expr.Immediate{Register: first, Data: target.Addr().AsSlice()},
		&expr.Immediate{Register: first + 1, Data: binary.BigEndian.AppendUint16(nil, target.Port())},
		redirect(),
	}
}

func redirect() expr.Any {
	return &expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: first, RegProtoMin: first + 1}
}

// Refusal is the rules that answer as a closed port does. TCP gets a reset, since ICMP is rate limited.
func Refusal() []Rule {
	return []Rule{
		{over(unix.IPPROTO_TCP), {&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}},
		{{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: icmpPortUnreachable}}},
	}
}

// Verdict says where a packet goes next.
type Verdict expr.Verdict

var (
	Accept = Verdict{Kind: expr.VerdictAccept}
	Drop   = Verdict{Kind: expr.VerdictDrop}
	Return = Verdict{Kind: expr.VerdictReturn}
)

func Goto(chain string) Verdict { return Verdict{Kind: expr.VerdictGoto, Chain: chain} }

// Jump is Goto for a chain that packets come back from, unless it decides on them.
func Jump(chain string) Verdict { return Verdict{Kind: expr.VerdictJump, Chain: chain} }

func Then(verdict Verdict) Step { return Step{new(expr.Verdict(verdict))} }

// Has matches a packet whose key is in the set.
func (s Set) Has() Step {
	return append(s.loadKey(0), &expr.Lookup{SourceRegister: first, SetName: s.Name})
}

// Decide applies the verdict that a set of Verdicts has for the packet, if any.
func (s Set) Decide() Step {
	return append(s.loadKey(0), &expr.Lookup{SourceRegister: first, SetName: s.Name, IsDestRegSet: true})
}

// Redirect sends a connection to the target that a set of Targets has for it, if any.
func (s Set) Redirect() Step { return s.RedirectAmong(1) }

// RedirectAmong is Redirect with the key's Slot drawn from so many.
func (s Set) RedirectAmong(slots int) Step {
	lookup := &expr.Lookup{SourceRegister: first, SetName: s.Name, IsDestRegSet: true, DestRegister: first}
	return append(s.loadKey(slots), lookup, redirect())
}

// Remember keeps the packet's key in a set of Recent ones for a time. It does not match when the set is full.
func (s Set) Remember(life time.Duration) Step {
	return append(s.loadKey(0), &expr.Dynset{SrcRegKey: first, SetName: s.Name, Operation: unix.NFT_DYNSET_OP_UPDATE, Timeout: life})
}
