"""An OpenSSL context. Its settings are chosen in ``subduct.config.tls_context``."""

from subduct.core.tls cimport openssl as c

import os

cdef enum:
    SECURITY_LEVEL = 2  # refuses RSA keys of under 2,048 bits, and signatures with SHA-1

cdef unsigned HOST_CHECKS = (
    c.X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | c.X509_CHECK_FLAG_NEVER_CHECK_SUBJECT
)


class TlsError(OSError):
    pass


cdef str take_reason():
    """The first cause in this thread's queue of errors, which it empties."""
    cdef const char* reason = c.ERR_reason_error_string(c.ERR_peek_error())
    c.ERR_clear_error()
    return reason.decode() if reason else "unknown error"


cdef check(long result):
    if result <= 0:
        raise TlsError(take_reason())


cdef int refuse_passphrase(char* into, int room, int is_new, void* context) noexcept nogil:
    return -1  # OpenSSL would ask at the terminal.


cdef int judge_ticket(
    c.SSL* ssl, c.SSL_SESSION* saved, const unsigned char* key, size_t size, int status, void* data
) noexcept nogil:
    """A resumed session shows no certificate and earns a new ticket, so it could never expire."""
    if status != c.SSL_TICKET_SUCCESS and status != c.SSL_TICKET_SUCCESS_RENEW:
        return c.SSL_TICKET_RETURN_IGNORE_RENEW
    cdef c.X509* certificate = c.SSL_SESSION_get0_peer(saved)
    if certificate and c.X509_cmp_current_time(c.X509_get0_notAfter(certificate)) <= 0:
        return c.SSL_TICKET_RETURN_IGNORE_RENEW
    if status == c.SSL_TICKET_SUCCESS_RENEW:
        return c.SSL_TICKET_RETURN_USE_RENEW
    return c.SSL_TICKET_RETURN_USE


cdef bint is_for_host(TlsContext candidate, const char* name) noexcept:
    cdef c.X509* certificate = c.SSL_CTX_get0_certificate(candidate.context)
    return c.X509_check_host(certificate, name, 0, HOST_CHECKS, NULL) == 1


cdef int choose_certificate(c.SSL* ssl, int* alert, void* first) noexcept with gil:
    cdef const char* name = c.SSL_get_servername(ssl, c.TLSEXT_NAMETYPE_host_name)
    cdef TlsContext each
    if name and not is_for_host(<TlsContext>first, name):
        for each in (<TlsContext>first).alternatives:
            if is_for_host(each, name):
                c.SSL_set_SSL_CTX(ssl, each.context)
                break
    return c.SSL_TLSEXT_ERR_OK


cdef class TlsContext:
    def __cinit__(self, *, bint is_server):
        self.context = c.SSL_CTX_new(c.TLS_server_method() if is_server else c.TLS_client_method())
        check(self.context != NULL)
        c.SSL_CTX_set_security_level(self.context, SECURITY_LEVEL)
        c.SSL_CTX_set_min_proto_version(self.context, c.TLS1_2_VERSION)
        c.SSL_CTX_set_default_passwd_cb(self.context, refuse_passphrase)
        # A client that asks for ChaCha20 first has no AES instructions.
        c.SSL_CTX_set_options(
            self.context,
            c.SSL_OP_NO_RENEGOTIATION | c.SSL_OP_CIPHER_SERVER_PREFERENCE
            | c.SSL_OP_PRIORITIZE_CHACHA,
        )
        c.SSL_CTX_set_mode(self.context, c.SSL_MODE_RELEASE_BUFFERS | c.SSL_MODE_NO_AUTO_CHAIN)
        # Sessions resume by tickets, for which the server stores nothing.
        c.SSL_CTX_set_session_cache_mode(self.context, c.SSL_SESS_CACHE_OFF)
        c.SSL_CTX_set_session_id_context(self.context, b"subduct", 7)
        c.SSL_CTX_set_num_tickets(self.context, 1)
        c.SSL_CTX_set_session_ticket_cb(self.context, NULL, judge_ticket, NULL)
        # Go trusts every certificate that it is given, whether or not it is a root.
        cdef c.X509_VERIFY_PARAM* checks = c.SSL_CTX_get0_param(self.context)
        c.X509_VERIFY_PARAM_set_flags(checks, c.X509_V_FLAG_PARTIAL_CHAIN)
        c.X509_VERIFY_PARAM_set_hostflags(checks, HOST_CHECKS)

    def __dealloc__(self):
        c.SSL_CTX_free(self.context)

    def set_suites_1_2(self, names):
        if names:
            check(c.SSL_CTX_set_cipher_list(self.context, ":".join(names).encode()))
        else:
            check(c.SSL_CTX_set_min_proto_version(self.context, c.TLS1_3_VERSION))

    def set_suites_1_3(self, names):
        check(c.SSL_CTX_set_ciphersuites(self.context, ":".join(names).encode()))

    def set_curves(self, names):
        check(c.SSL_CTX_set1_groups_list(self.context, ":".join(names).encode()))

    def load_certificate(self, file):
        check(c.SSL_CTX_use_certificate_chain_file(self.context, os.fsencode(file)))

    def load_key(self, file):
        check(c.SSL_CTX_use_PrivateKey_file(self.context, os.fsencode(file), c.SSL_FILETYPE_PEM))
        check(c.SSL_CTX_check_private_key(self.context))

    def set_alternatives(self, contexts):
        self.alternatives = tuple(contexts)
        c.SSL_CTX_set_tlsext_servername_arg(self.context, <void*>self)
        c.SSL_CTX_set_tlsext_servername_callback(self.context, choose_certificate)

    def trust(self, file):
        if file is None:
            check(c.SSL_CTX_set_default_verify_paths(self.context))
        else:
            check(c.SSL_CTX_load_verify_locations(self.context, os.fsencode(file), NULL))

    def verify_peers(self):
        cdef int mode = c.SSL_VERIFY_PEER | c.SSL_VERIFY_FAIL_IF_NO_PEER_CERT
        c.SSL_CTX_set_verify(self.context, mode, NULL)

    def complete_chain(self):
        cdef c.Certificates* chain = NULL
        c.SSL_CTX_get0_chain_certs(self.context, &chain)
        if not chain:
            c.SSL_CTX_build_cert_chain(
                self.context, c.SSL_BUILD_CHAIN_FLAG_NO_ROOT | c.SSL_BUILD_CHAIN_FLAG_IGNORE_ERROR
            )
            c.ERR_clear_error()
