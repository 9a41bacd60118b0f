// Package enrol decides which machine may become which node, and says what a node and a server tell each other for it.
package enrol

// AgentPort is where a node answers servers on other machines.
const AgentPort = 10250

// AgentDomain holds the names in nodes' serving certificates. No name server knows it. A certificate
// names no address, since a node could claim that of a server.
const AgentDomain = ".node.wherry.internal"

// AgentHost is the name that a node's port proves.
func AgentHost(node string) string { return node + AgentDomain }

// KeyAnnotation binds a joined Node to the one key that may act as it.
const KeyAnnotation = "wherry.io/node-key"
