export FROM_HOOK=hooked
