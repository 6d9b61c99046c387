# This machine's /etc/profile has just replaced PATH, with one that may reach programs that the image lacks.
PATH=$IMAGE_PATH
unset ENV IMAGE_PATH PROMPT_COMMAND
