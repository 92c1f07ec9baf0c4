- role: system
  content: file://system.md
- role: user
  content: "{{say}}"
