"""From a FUNC to the places where its calls begin, and to their labels."""
