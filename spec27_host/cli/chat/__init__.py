"""`spec27 try`, in which a person or a model chats with an agent at the terminal."""
