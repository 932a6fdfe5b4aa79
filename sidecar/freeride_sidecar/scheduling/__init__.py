"""Pure decisions: when a bubble will end, who gets it, what it may cost, and who must leave."""
