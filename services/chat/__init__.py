"""A bot on Telegram or Slack, through which paired people hear of nights, decide, and talk to an agent."""
