PAGES = {}
SITE = {}
