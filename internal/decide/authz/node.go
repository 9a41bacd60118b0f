package authz

import (
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authentication/user"
)

// NodeUserPrefix and a node's name make the name of its user.
const NodeUserPrefix = "system:node:"

const (
	// WherryNodes are the nodes that also serve the cluster's network and volumes, which a kubelet leaves to add-ons.
	WherryNodes = "wherry:nodes"
	// JoinedNodes are those whose certificate is good only while their Node is bound to its key.
	JoinedNodes = "wherry:joined-nodes"
)

// InGroup is false of no user at all.
func InGroup(who user.Info, group string) bool {
	return who != nil && slices.Contains(who.GetGroups(), group)
}

// NodeOf returns the node that a user is, if it is one.
func NodeOf(who user.Info) (name string, isNode bool) {
	name, isNode = strings.CutPrefix(who.GetName(), NodeUserPrefix)
	return name, isNode && InGroup(who, user.NodesGroup)
}
