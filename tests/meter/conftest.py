from standins.node import node as node
