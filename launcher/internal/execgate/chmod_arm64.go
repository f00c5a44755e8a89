package execgate

// sysChmod matches no call, since this architecture has only the later forms.
const sysChmod = -1
