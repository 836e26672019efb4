package pay;

import com.fasterxml.jackson.core.JsonProcessingException;
import java.security.MessageDigest;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RequestHeader;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.http.ResponseEntity;

/** Two ways into the existing handler. A service needs only one of them. */
@RestController
class Replay {
    private final PayHandler handler;
    private final byte[] authorization;

    Replay(PayHandler handler, @Value("${replay.token}") String token) {
        this.handler = handler;
        this.authorization = ("Bearer " + token).getBytes();
    }

    @PostMapping("/internal/replay")
    ResponseEntity<Void> overHttp(@RequestHeader("Authorization") String given, @RequestBody String value) {
        if (!MessageDigest.isEqual(authorization, given.getBytes())) {
            return ResponseEntity.status(401).build();
        }
        try {
            handler.handle(value);
            return ResponseEntity.noContent().build();
        } catch (PayHandler.Declined declined) {
            return ResponseEntity.status(422).build();
        } catch (JsonProcessingException unreadable) {
            return ResponseEntity.status(400).build();
        }
    }

    /** A group of its own, so that a replay never rebalances the live one. */
    @KafkaListener(topics = "pay-notify-replay", groupId = "pay-notify-side")
    void fromSideTopic(String value) throws JsonProcessingException {
        handler.handle(value);
    }
}
